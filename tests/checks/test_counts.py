"""What the checks keep from run to run gives just what a recount does, and spares the reading."""

import pyarrow as pa
import pytest

from etl_lib.arrow import equals
from etl_lib.building.steps import plan
from etl_lib.catalog import history
from etl_lib.catalog.version import Version
from etl_lib.checks.counts import read_counts
from etl_lib.checks.leaks import find_leaks
from etl_lib.checks.repeats import AMONG, find_repeats
from etl_lib.checks.review import Review, open_review
from etl_lib.checks.tally import tally
from etl_lib.checks.warnings import find_warnings
from etl_lib.report.figures import gather
from etl_lib.schema.hashes import hash_names
from etl_lib.storage import open_store
from tests.building.test_parts import race
from tests.checks.test_findings import clipped
from tests.cli.conftest import cli  # noqa: F401
from tests.corpus import Corpus, wav
from tests.report import made

LOADED_ROWS = "etl_lib.checks.review._LOADED_ROWS"
SETTINGS = {"checks.listen": False, "report.clips": False, "checks.max_rejected": 1}


@pytest.fixture
def recounted(monkeypatch):
    """Hold each run's review against one that loads all the keys and keeps nothing. Gives the warnings that it saw."""
    seen = set()

    def compared(review):
        figures = gather(review)
        with monkeypatch.context() as patch:
            patch.setattr(LOADED_ROWS, 10**9)
            with open_review(review.store, review.draft, review.base) as recount:
                tally(recount)
                find_warnings(recount)
                for field in ("findings", "expected", "skipped", "memory", "splits", "green"):
                    assert getattr(review.draft, field) == getattr(recount.draft, field)
                assert figures == gather(recount)
                assert not find_leaks(recount)
        seen.update(finding.check for finding in review.draft.findings)
        return figures

    monkeypatch.setattr(LOADED_ROWS, 6)
    monkeypatch.setattr("etl_lib.catalog.cutting.PART_ROWS", 6)
    monkeypatch.setattr(plan, "gather", compared)
    return seen


def faulty(folder, name):
    corpus = Corpus(folder / name)
    corpus.add(f"{name}-copy", "same-id", audio=wav("everywhere"), split="train", speaker=name)
    corpus.add(f"{name}-loud", audio=clipped(name), split="train", speaker=name, text="red [noise]")
    corpus.add(f"{name}-narrow", audio=wav(name, 2, 8000), split="train", speaker=name)
    return corpus


def kept(dataset):
    store = open_store(dataset)
    return history.read_version(store).counts


def test_kept_counts_give_what_a_recount_does(tmp_path, cli, recounted):  # noqa: F811
    dataset, corpora = tmp_path / "data", {name: faulty(tmp_path, name) for name in "abcde"}
    store, first = open_store(dataset), corpora["a"]

    def command(name, *arguments):
        result = cli(name, dataset, *arguments)
        assert result.status == 0, result.err

    def counted_speakers():
        files = {version.counts for version in history.readable(store, history.version_numbers(store))}
        stored = [file for file in files if file and store.size(file.path)]
        assert {file.path for file in stored} == set(store.paths("counts"))
        return pa.concat_tables(read_counts(store, file)["speakers"].rows for file in stored)["speaker"]

    first.add(*(f"sound{number}" for number in range(8)), split="train", speaker="ann")
    first.add("wordy", split="dev", speaker="dee", text="red green " * 4)
    first.add("junk", audio=b"junk", split="train")
    first.build(dataset, SETTINGS, partition="a")
    corpora["b"].build(dataset, partition="b")
    corpora["c"].add("held", audio=wav("b", 2, 8000), split="test", speaker="cy")  # makes a leak of b's clip
    corpora["c"].add("drawn", speaker="ann")
    assert corpora["c"].build(dataset, partition="c")["rejects"]["leaked"] == 1
    changed = {"checks.accept": {"clipping": "b"}, "rules.long.where": "seconds > 1", "rules.long.action": "warn"}
    assert first.build(dataset, changed, partition="a")["expected"] == {"clipping": 1}
    (tmp_path / "notes.csv").write_text("id,decision,text\na-loud,keep,\nb-copy,,blue two\n")
    command("annotate", tmp_path / "notes.csv")
    command("exclude", "--id", "a-copy")
    race(corpora["d"], dataset, "d", lambda: corpora["e"].build(dataset, partition="e"))
    command("drop", "--partition", "c", "--yes")
    command("rollback", 5)
    store.write(kept(dataset).path, b"damaged")
    assert corpora["d"].build(dataset, partition="d")["published"]
    command("verify")
    command("expire", "--keep", 1)
    assert equals(counted_speakers(), hash_names(["b"])[0]).any()
    command("forget", "--speaker", "b", "--yes")
    corpora["e"].build(dataset, partition="e")
    assert not equals(counted_speakers(), hash_names(["b"])[0]).any()
    assert recounted >= {"duplicate_audio", "repeated_ids", "clipping", "upsampled", "markup", "long", "mixed_splits"}
    assert recounted >= {"long_transcripts", "no_speech"}


def test_a_lost_file_of_counts_stops_no_rollback_and_is_repaired(tmp_path, cli, recounted):  # noqa: F811
    dataset, corpus = tmp_path / "data", faulty(tmp_path, "a")
    store = open_store(dataset)
    corpus.add(*(f"sound{number}" for number in range(8)), split="train", speaker="ann")
    corpus.build(dataset, SETTINGS, partition="a")
    faulty(tmp_path, "b").build(dataset, partition="b")
    for path in list(store.paths("counts")):
        store.delete(path)
    assert cli("verify", dataset).status
    assert corpus.build(dataset, partition="a", repair=True)["extracted"] == 0
    assert not cli("verify", dataset).status
    result = cli("rollback", dataset, 1)
    assert result.status == 0, result.err
    assert not cli("verify", dataset).status
    assert "clipping" in recounted


def warned_of(name):
    """Rows that raise several warnings each."""
    copies = {"samples_hash": lambda at: f"{name}{at // 5}".encode().ljust(16), "split": "train", "own_split": "train"}
    return made.rows(50, name, end=-1, channel=-1, clipped=0.5, source_rate=8000, swing=0.02, **copies)


def test_a_run_reads_the_other_parts_only_to_look_for_its_samples_and_ids(tmp_path, monkeypatch):
    monkeypatch.setattr(LOADED_ROWS, 60)
    keys_in, store = Review._keys_in, open_store(tmp_path)

    def counting(review, files):
        review.sql("create sequence if not exists reads")
        return f"{keys_in(review, files)} where nextval('reads') > 0"

    def added(base, partitions):
        index = pa.concat_tables(warned_of(f"p{number:02d}") for number in range(partitions))
        draft = made.version(store, index, base.number + 1, SETTINGS, dated=True, base=base)
        with open_review(store, draft, base) as review:
            assert not find_leaks(review)
            plan.hold_to_gate(review)
            return Version.of(review.draft), review.sql("select nextval('reads')")[0][0]

    monkeypatch.setattr(Review, "_keys_in", counting)
    reads = []
    for partitions in (4, 12):
        base, _ = added(Version(number=0), partitions)
        version, read = added(base, partitions + 1)
        marked = {finding.check: finding.utterances for finding in version.findings}
        assert marked.items() >= dict.fromkeys(["clipping", "upsampled", "duplicate_audio"], version.accepted).items()
        assert version.counts == base.counts  # so small a run writes none
        reads.append(read)
    assert 0 < reads[1] - reads[0] <= 2 * 8 * 50


def test_repeats_are_sought_again_once_other_rows_count(tmp_path, monkeypatch):
    monkeypatch.setattr(LOADED_ROWS, 6)
    store = open_store(tmp_path)
    draft = made.version(store, warned_of("a"), 1, SETTINGS)
    with monkeypatch.context() as patch, open_review(store, draft, Version(number=0)) as review:
        patch.setitem(AMONG, "samples", "reason = 'leaked'")  # as another release might have it
        assert not find_repeats(review, "samples")
        review.keep_counts()
    with open_review(store, review.draft, review.draft) as later:
        assert find_repeats(later, "samples")
