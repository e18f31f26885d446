"""A version: everything that a reader needs to find and check one state of a dataset."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal, Self, TypeVar, cast

import pyarrow as pa
from pydantic import BaseModel, Field

from etl_lib.arrow import TEXT
from etl_lib.catalog.files import DataFile, unique_name
from etl_lib.schema import added
from etl_lib.schema.findings import Finding, Notice, Skipped
from etl_lib.schema.kept import spellings
from etl_lib.schema.rows import SOURCE, UNLABELLED
from etl_lib.settings import DatasetSettings, SourceSettings
from etl_lib.settings.exclude import ExcludeSettings
from etl_lib.text.state import TokenizerState

FORMAT = 3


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
        """Yield each block, and the byte at which it starts."""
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
    """The index rows of one range of a partition's ids."""

    id: int  # random, and new whenever a row changes
    digest: str | None = (
        None  # of the rows as the source gave them; None if they must be planned again whatever it gives
    )
    labels: str = ""  # a digest of what a trainer can read and no record holds: raw_text and the kept columns
    listed: int
    index: DataFile
    keys: DataFile | None = None  # the file that holds its keys, perhaps among those of other parts
    held: tuple[DataFile, ...] | None = None  # with shards.audio, the files that hold the samples of its rejects
    splits: dict[str, tuple[int, float]] = {}  # each split that has a row, with its accepted records and seconds
    rejects: dict[str, int] = {}  # by reason
    any_own_split: bool = True  # false if the corpus is known to name no row's split
    texts: dict[str, tuple[int, float]] = {}  # the accepted records and seconds of each `given_by`
    tallies: dict[str, dict[str, int]] = {}  # by function, what it has counted among the accepted rows

    @property
    def accepted(self) -> int:
        return sum(records for records, _ in self.splits.values())

    @property
    def seconds(self) -> float:
        return sum(seconds for _, seconds in self.splits.values())

    @property
    def transcribed_seconds(self) -> float:
        return sum(seconds for name, (_, seconds) in self.splits.items() if name != UNLABELLED)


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
    def digests(self) -> tuple[str | None, ...]:
        return tuple(part.digest for part in self.parts)

    @property
    def contents(self) -> tuple[str | None, ...]:
        """Return the parts' digests and the kept columns' names, since a column with no value shows in no digest."""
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


class Model(BaseModel, frozen=True):
    """What one of the product's functions has learnt from the dataset."""

    file: DataFile | None = None
    facts: dict[str, Any] = {}


class UserFunction(BaseModel, frozen=True):
    """What a dataset knows of one of the user's functions. It names no code."""

    inputs: tuple[str, ...]
    where: str | None = None
    revision: str  # a digest of its revision and its options
    outputs: dict[str, str] | None = None  # each column's name in `added.TYPES`; None until it has been called


class Annotations(BaseModel, frozen=True):
    """What people have said of one partition's utterances."""

    files: tuple[DataFile, DataFile]  # the same table twice, since nothing could make it again
    columns: tuple[str, ...] = ()  # the names of those that they attach


Command = Literal["annotate", "build", "repair", "exclude", "rollback", "drop", "retire", "forget"]


class Cause(BaseModel, frozen=True):
    """What made a version."""

    command: Command
    partition: str | None = None  # the one that was built or repaired


class Summary(BaseModel, frozen=True):
    """What an expired version keeps in place of its findings and partitions, once its file has been shortened."""

    warnings: int
    languages: dict[str, str | None] = {}  # by partition; only if a model learnt from the version


class Head(BaseModel, frozen=True):
    """What a list of versions shows of one. It is the first line of the version file, and can be read alone."""

    format: int
    number: int
    commit: str
    created: datetime
    action: str
    cause: Cause | None = None
    accepted: int
    rejected: int
    seconds: float
    changes: Changes
    warnings: int
    report: str | None = None
    altered: datetime | None = None
    shortened: bool = False


class Contents(BaseModel, frozen=True):
    """The fields that a `Version`, a `Draft` and a run's `Change` have in common."""

    format: int = FORMAT
    number: int
    commit: str = Field(default_factory=unique_name)  # the id of the run that made it
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    action: str = ""  # one line for the log
    cause: Cause | None = None
    settings: DatasetSettings = DatasetSettings()
    revisions: dict[str, int] = {}  # of the functions that made its computed columns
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
    counts: DataFile | None = None  # what the checks have counted in some of its parts
    models: dict[str, Model] = {}  # by function
    functions: dict[str, UserFunction] = {}  # in the order in which they are tried
    annotations: dict[str, Annotations] = {}  # by partition
    packs: tuple[DataFile, ...] = ()
    report: str | None = None  # the path of its HTML page
    dropped: tuple[str, ...] = ()  # the partitions that `drop` removed, which no look-back builds again
    forgotten: int = 0  # how many requests to forget came before it
    altered: datetime | None = None  # when `forget` last took rows out of it
    summary: Summary | None = None

    @property
    def tokenizer_state(self) -> TokenizerState:
        return self.tokenizers.get(self.tokenizer, TokenizerState(vocabulary=()))

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return self.tokenizer_state.vocabulary

    @property
    def parts(self) -> list[Part]:
        return [part for partition in self.partitions.values() for part in partition.parts]

    @property
    def added_columns(self) -> dict[str, pa.Field]:
        """Return the functions' and the annotations' columns, each by its name in the table, as the index stores it."""
        outputs = (output for function in self.functions.values() for output in (function.outputs or {}).items())
        notes = spellings(name for annotations in self.annotations.values() for name in annotations.columns).values()
        results = {name: pa.field(added.result_column(name), added.TYPES[kind]) for name, kind in outputs}
        return results | {name: pa.field(added.note_column(name), TEXT) for name in notes}

    @property
    def added_schema(self) -> pa.Schema:
        stamps = (pa.field(added.stamp_column(name), pa.uint64()) for name in self.functions)
        return pa.schema([*self.added_columns.values(), *stamps])

    @classmethod
    def of(cls, other: "Contents", **changes: Any) -> Self:
        """Make this kind of thing from another's fields."""
        fields: dict[str, Any] = {name: getattr(other, name) for name in Contents.model_fields}
        return cast(Self, cls.model_construct(**fields | changes))

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def with_tokenizer(self, state: TokenizerState) -> Self:
        return self.but(tokenizers=self.tokenizers | {self.tokenizer: state})

    def with_parts(self, replacements: Mapping[int, Part]) -> Self:
        """Return the version with other parts in the place of those whose ids are given."""
        altered = {
            name: partition.model_copy(
                update={"parts": tuple(replacements.get(part.id, part) for part in partition.parts)}
            )
            for name, partition in self.partitions.items()
            if any(part.id in replacements for part in partition.parts)
        }
        return self.but(partitions=self.partitions | altered)


class Snapshot(Contents, frozen=True):
    """A whole dataset, whether it has been published or not."""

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
    def texts(self) -> dict[str, tuple[int, float]]:
        """Return the accepted records and seconds by `text_from`. Those with no text are the split `unlabelled`."""
        given = [(name, *counted) for part in self.parts for name, counted in part.texts.items()]
        labelled = [(SOURCE, split.records, split.seconds) for name, split in self.splits.items() if name != UNLABELLED]
        totals: dict[str, tuple[int, float]] = {}
        for name, records, seconds in (*labelled, *given, *((SOURCE, -count, -length) for _, count, length in given)):
            so_far = totals.get(name, (0, 0.0))
            totals[name] = so_far[0] + records, so_far[1] + seconds
        return {name: total for name, total in totals.items() if total[0]}

    @property
    def green(self) -> bool:
        """Tell whether every check that was due ran and found nothing new, and no utterance is known to be faulty."""
        has_faults = any(finding.new or finding.wrong for finding in self.findings)
        return not has_faults and not any(skipped.due for skipped in self.skipped)

    @property
    def head(self) -> Head:
        seconds = sum(split.seconds for split in self.splits.values())
        own = {name: getattr(self, name) for name in Head.model_fields.keys() - {"seconds", "warnings"}}
        return Head(seconds=seconds, warnings=self.summary.warnings if self.summary else len(self.findings), **own)

    @property
    def shortened(self) -> bool:
        return self.summary is not None

    @property
    def languages(self) -> dict[str, str | None]:
        """Return each partition's language, by its name. A shortened version has them only for a model."""
        if self.summary:
            return self.summary.languages
        return {name: partition.language for name, partition in self.partitions.items()}

    @property
    def columns(self) -> tuple[str, ...]:
        return self.columns_without(None)

    def columns_without(self, partition: str | None) -> tuple[str, ...]:
        others = (other for name, other in self.partitions.items() if name != partition)
        return tuple(spellings(column for other in others for column in other.columns).values())

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    @property
    def files(self) -> list[DataFile]:
        """Return every data file that this version needs, once."""
        of_parts = (file for part in self.parts for file in (part.index, part.keys, *(part.held or ())) if file)
        files = (*of_parts, *(partition.manifest for partition in self.partitions.values()), *self.packs, *self.shards)
        annotated = (file for annotations in self.annotations.values() for file in annotations.files)
        learnt = (model.file for model in self.models.values() if model.file)
        return list({file.path: file for file in (*files, *learnt, *annotated, self.counts) if file}.values())

    def next(self, number: int, cause: Cause, action: str, **changes: Any) -> "Draft":
        """Begin a later version with this one's data."""
        header = {"format": FORMAT, "number": number, "commit": unique_name(), "created": datetime.now(UTC)}
        return Draft.of(self, cause=cause, action=action, altered=None, **header | changes)


Whole = TypeVar("Whole", bound=Snapshot)


class Version(Snapshot, frozen=True):
    """A published state of a dataset. Number 0, which is never stored, is the empty state before the first."""

    def shorten(self, has_model: bool) -> "Version":
        """Return only its line in the log, its counts and its settings, and what a model needs of it."""
        said = "number", "commit", "created", "action", "cause", "altered", "changes", "rejects", "revisions", "models"
        return Version(
            **{name: getattr(self, name) for name in said},
            settings=self.settings.model_copy(update={"exclude": ExcludeSettings()}),
            splits={name: split.model_copy(update={"shards": ()}) for name, split in self.splits.items()},
            summary=Summary(warnings=len(self.findings), languages=self.languages if has_model else {}),
        )


class Draft(Snapshot, frozen=True):
    """The version that a run is making. Its figures and findings are those of its base until it is reviewed."""
