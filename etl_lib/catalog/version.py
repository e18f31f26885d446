"""A version: everything that a reader needs to find and check one state of a dataset."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from etl_lib.catalog.files import DataFile
from etl_lib.schema.findings import Finding, Notice, Skipped
from etl_lib.schema.kept import spellings
from etl_lib.settings import DatasetSettings, SourceSettings
from etl_lib.text.state import TokenizerState

FORMAT = 3
UNCHECKED = "format 1"  # in the memory of a version that today's checks have not seen


class Block(BaseModel, frozen=True):
    """Records that were written together. The index names the block, so moving it to another shard changes no part."""

    name: str  # the path that it was first written to
    size: int
    records: int


class Shard(DataFile, frozen=True):
    records: int
    merged: tuple[Block, ...] | None = None  # the blocks that were joined to make it, in order

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.merged or (Block(name=self.path, size=self.size, records=self.records),)

    def starts(self) -> Iterator[tuple[Block, int]]:
        """Each block, and the byte at which it starts."""
        start = 0
        for block in self.blocks:
            yield block, start
            start += block.size


class Split(BaseModel, frozen=True):
    records: int
    seconds: float
    speakers: int
    shards: tuple[Shard, ...] = ()


class SplitRule(BaseModel, frozen=True):
    """How a partition's utterances are split where the corpus does not say. Speakers and recordings are hashes."""

    by: Literal["speaker", "recording", "utterance"]
    shares: dict[str, float]
    why: str
    asked: bool = False  # whether split.by chose it; if not, `by` and `why` only describe what came of the rows
    # The speakers that are split by utterance, since they were too few to fill the splits. None until there are any.
    shared: tuple[int, ...] | None = None
    placed: dict[int, str] = {}  # the speakers and recordings that are in another split than their hash draws

    @property
    def keeps_speakers_whole(self) -> bool:
        return not self.asked or self.by == "speaker"


class Part(BaseModel, frozen=True):
    """The index rows of one range of a partition's ids. Format 1 has one for each partition, all in one file."""

    id: int  # random, and new whenever a row changes
    digest: str  # of the rows as the source gave them; empty if they must be planned again whatever it gives
    labels: str = ""  # a digest of what a trainer can read and no record holds: raw_text and the kept columns
    listed: int
    index: DataFile
    keys: DataFile | None = None  # the file that holds its keys, perhaps among those of other parts
    held: tuple[DataFile, ...] | None = None  # with shards.audio, the files that hold the samples of its rejects
    splits: dict[str, tuple[int, float]] = {}  # each split that has a row, with its accepted records and seconds
    rejects: dict[str, int] = {}  # by reason
    any_own_split: bool = True  # false if the corpus is known to name no row's split
    fits: dict[str, int] | None = None  # the accepted rows that have been listened to, by verdict

    @property
    def accepted(self) -> int:
        return sum(records for records, _ in self.splits.values())

    @property
    def seconds(self) -> float:
        return sum(seconds for _, seconds in self.splits.values())


class Partition(BaseModel, frozen=True):
    source: str
    root: str
    layout: str
    language: str | None = None
    dated: bool
    own_splits: bool  # whether the corpus names every utterance's split
    settings: SourceSettings
    manifest: DataFile
    listed: int
    rejected: int
    parts: tuple[Part, ...]  # in the order of their ids
    columns: tuple[str, ...] = ()  # the names of those kept from the source
    shortfall: int = 0  # how many utterances it has lost, less those gained, since a removal was last confirmed
    reading: int = 1  # the revision of the code that last listed it
    notices: tuple[Notice, ...] = ()  # from that listing
    archives: tuple[str, ...] | None = None  # the paths of its archives' tables of contents, which expiry spares
    # Salted hashes of the rows whose audio turned out to be forgotten, so that the next listing need not decode them.
    recognised: frozenset[str] | None = None

    @property
    def digests(self) -> tuple[str, ...]:
        return tuple(part.digest for part in self.parts)

    @property
    def contents(self) -> tuple[str, ...]:
        """All that the source gave. A column with no value shows in no digest, so the names are here too."""
        return *self.digests, *self.columns


class Tally(BaseModel, frozen=True):
    utterances: int = 0
    seconds: float = 0
    speakers: int = 0


class Changes(BaseModel, frozen=True):
    """Among accepted utterances. A speaker is added or removed with their first or last utterance."""

    added: Tally = Tally()
    changed: Tally = Tally()
    removed: Tally = Tally()


class Listener(BaseModel, frozen=True):
    file: DataFile | None = None  # None if it could not learn to hear
    level: float  # the usual score of right transcripts that it has not learnt from
    seconds: float  # of speech in the dataset, when it last learnt from all of it
    made_for: str  # a digest of the features and the recipe


class Head(BaseModel, frozen=True):
    """What a list of versions shows of one. It is the first line of the version file, and can be read alone."""

    format: int
    number: int
    commit: str
    created: datetime
    action: str
    accepted: int
    rejected: int
    seconds: float
    changes: Changes
    warnings: int
    report: str | None = None
    altered: datetime | None = None


class Version(BaseModel, frozen=True):
    """Number 0, which is never stored, is the empty state before the first version."""

    format: int = FORMAT
    number: int
    commit: str  # the id of the run that made it
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    action: str = ""  # one line for the log
    settings: DatasetSettings = DatasetSettings()
    revisions: dict[str, int] = {}  # of the functions that made the derived columns; one that is not named is at 1
    tokenizer: str = ""  # the key in `tokenizers` of the one in use
    tokenizers: dict[str, TokenizerState] = {}  # each one ever used, so that going back to it gives the same ids
    split_rules: dict[str, SplitRule] = {}  # of each partition there has ever been
    partitions: dict[str, Partition] = {}
    splits: dict[str, Split] = {}
    rejects: dict[str, int] = {}  # by reason
    changes: Changes = Changes()  # since the version before
    findings: tuple[Finding, ...] = ()
    expected: dict[str, int] = {}  # the warnings that checks.accept has silenced, each with the utterances it marks
    skipped: tuple[Skipped, ...] = ()
    memory: dict[str, Any] = {}  # what each check leaves for the next run
    listener: Listener | None = None
    packs: tuple[DataFile, ...] = ()
    report: str | None = None  # the path of its HTML page
    dropped: tuple[str, ...] = ()  # the partitions that `drop` removed, which no look-back builds again
    forgotten: int = 0  # how many requests to forget came before it
    altered: datetime | None = None  # when `forget` last took rows out of it

    @property
    def tokenizer_state(self) -> TokenizerState:
        return self.tokenizers.get(self.tokenizer, TokenizerState(vocabulary=()))

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return self.tokenizer_state.vocabulary

    @property
    def accepted(self) -> int:
        return sum(split.records for split in self.splits.values())

    @property
    def listed(self) -> int:
        return sum(partition.listed for partition in self.partitions.values())

    @property
    def rejected(self) -> int:
        return sum(self.rejects.values())

    @property
    def green(self) -> bool:
        """Whether every check that was due ran and found nothing new, and no utterance is known to be faulty."""
        return not any(each.new or each.wrong for each in self.findings) and not any(each.due for each in self.skipped)

    @property
    def head(self) -> Head:
        seconds = sum(split.seconds for split in self.splits.values())
        own = {name: getattr(self, name) for name in Head.model_fields.keys() - {"seconds", "warnings"}}
        return Head(seconds=seconds, warnings=len(self.findings), **own)

    @property
    def parts(self) -> list[Part]:
        return [part for partition in self.partitions.values() for part in partition.parts]

    @property
    def columns(self) -> tuple[str, ...]:
        """The kept columns of all partitions."""
        return self.columns_without(None)

    def columns_without(self, partition: str | None) -> tuple[str, ...]:
        others = (each for name, each in self.partitions.items() if name != partition)
        return tuple(spellings(column for each in others for column in each.columns).values())

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    @property
    def files(self) -> list[DataFile]:
        """Every data file that this version needs, once."""
        of_parts = (file for part in self.parts for file in (part.index, part.keys, *(part.held or ())) if file)
        files = (*of_parts, *(each.manifest for each in self.partitions.values()), *self.packs, *self.shards)
        listener = (self.listener.file,) if self.listener and self.listener.file else ()
        return list({file.path: file for file in (*files, *listener)}.values())

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def next(self, number: int, commit: str, action: str, **changes: Any) -> Self:
        """The draft of a later version."""
        header = {"format": FORMAT, "number": number, "commit": commit, "created": datetime.now(UTC), "action": action}
        return self.but(altered=None, **header | changes)

    def with_parts(self, replacements: Mapping[int, Part]) -> Self:
        """The version with other parts in the place of those whose ids are given."""
        altered = {
            name: each.model_copy(update={"parts": tuple(replacements.get(part.id, part) for part in each.parts)})
            for name, each in self.partitions.items()
            if any(part.id in replacements for part in each.parts)
        }
        return self.but(partitions=self.partitions | altered)
