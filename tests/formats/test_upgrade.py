"""The first release itself writes a dataset, and today's code goes on from it without decoding anything."""

import itertools
import json
import os
import shutil
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import pytest

from etl_lib import open_dataset
from etl_lib.catalog import cutting as parts
from tests.corpus import Corpus, reasons, wav
from tests.faults import killed_at
from tests.histories.commands import ask, records_of, shown, stored, succeed, table

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("upgrade")]

DAYS = ["2026-03-01", "2026-03-02"]


@dataclass
class Legacy:
    dataset: Path
    builds: list  # for each partition, its source and the options that name it
    corpus: Corpus  # the source of the partition `main`
    summary: dict  # the first release's `show --json`


@pytest.fixture(scope="module")
def written(first_release, tmp_path_factory):
    """Seven versions and four partitions, with rejects, both split rules, a rollback and settings that changed."""
    folder = tmp_path_factory.mktemp("legacy")
    dataset, drops = folder / "dataset", folder / "drops/{date}"
    corpus = Corpus(folder / "corpus", 12, seconds=0.3, split=lambda number: ["dev", "test", "train"][min(number, 2)])
    corpus.add("broken", audio=b"not audio", split="train")
    Corpus(folder / "more", 6, seconds=0.3, text="Да, é", split="test", accent="ru")
    for day in DAYS:
        Corpus(folder / "drops" / day, 5, seconds=0.3, speaker=lambda number: f"s{number}")
    builds = [[corpus.uri], [folder / "more", "--partition", "more"], *([drops, "--date", day] for day in DAYS)]

    def build(which, *settings):
        source, *options = builds[which]
        return first_release.ask("build", source, dataset, *options, *(f"--set={each}" for each in settings))

    build(0, "shards.size_mb=0.02", "checks.max_rejected=0.5", "split.shares=2/1/1")
    build(1, "source.splits=ignore", "features.dim=8")
    build(2, "exclude.speakers=s1", "text.start_end_tokens=true")
    build(2, "features.deltas=false")
    first_release.succeed("rollback", dataset, 3)
    build(3, "text.start_end_tokens=false", "exclude.ids=u011")
    corpus.replace_audio("u004", wav("another", 0.3))
    build(0)
    return Legacy(dataset, builds, corpus, first_release.ask("show", dataset))


@pytest.fixture
def legacy(written, tmp_path):
    """A copy of that dataset. Its sources are shared, so their table is put back afterwards."""
    file = Path(written.corpus.uri, "metadata.csv")
    content, rows = file.read_bytes(), deepcopy(written.corpus.rows)
    dataset = shutil.copytree(written.dataset, tmp_path / "dataset")
    shutil.rmtree(dataset / "receipts")  # they would hide a decoding that should not have been planned
    yield Legacy(dataset, written.builds, written.corpus, written.summary)
    file.write_bytes(content)
    written.corpus.rows = rows


@pytest.fixture
def mute(written):
    """Zeros in place of all audio, with its sizes and mtimes: whatever is decoded becomes a reject."""
    files = {path: (path.read_bytes(), path.stat()) for path in written.dataset.parent.rglob("*.wav")}

    def write(change):
        for path, (content, status) in files.items():
            path.write_bytes(change(content))
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    write(lambda content: bytes(len(content)))
    yield
    write(lambda content: content)


def test_the_fixture_runs_the_old_code(first_release, written):
    """Only later releases mark a number as published."""
    assert not (written.dataset / "published").exists()
    assert (written.summary["version"], sorted(written.summary["partitions"])) == (7, [*DAYS, "main", "more"])
    assert written.summary["rejects"] == {"excluded": 3, "unreadable": 1}


def test_an_upgrade_publishes_once_and_changes_no_record(legacy, mute):
    for place, (source, *options) in enumerate(legacy.builds):
        assert ask("build", source, legacy.dataset, *options, "--dry-run")["dry_run"]["would_publish"] == (place == 0)
        result = ask("build", source, legacy.dataset, *options)
        assert (result["version"], result["extracted"], result["shards_written"]) == (8, 0, 0)
    assert stored(legacy.dataset) == records_of(legacy.summary)
    for version in range(1, 8):
        succeed("verify", legacy.dataset, "--version", version)


def test_a_corrected_transcript_decodes_nothing(legacy, mute):
    def splits():
        return [(row["partition"], row["id"], row["split"]) for row in table("show", legacy.dataset, "--manifest")]

    before = splits()
    legacy.corpus.edit("u007", text="Über")
    result = ask("build", legacy.corpus.uri, legacy.dataset)
    assert (result["version"], result["extracted"], result["shards_written"]) == (8, 0, 1)
    assert (result["rejects"], splits()) == (legacy.summary["rejects"], before)
    assert shown(legacy.dataset)["vocabulary"] == [*legacy.summary["vocabulary"], "ü"]
    assert stored(legacy.dataset) == [
        (split, name, "über" if name == "u007" else text, *features)
        for split, name, text, *features in records_of(legacy.summary)
    ]
    for source, *options in legacy.builds:
        assert ask("build", source, legacy.dataset, *options)["extracted"] == 0
    assert shown(legacy.dataset)["version"] == 8


def rounded(value):
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 12))


def test_one_build_turns_kept_columns_on(legacy, mute):
    source, *options = legacy.builds[1]
    result = ask("build", source, legacy.dataset, *options, "--set=source.keep_columns=all")
    assert (result["version"], result["extracted"], result["shards_written"]) == (8, 0, 0)
    shown_rows = table("show", legacy.dataset, "--manifest")
    assert {(row["partition"], row["accent"]) for row in shown_rows if row["accent"]} == {("more", "ru")}


def test_one_build_puts_the_audio_in_every_partitions_records(legacy):
    ask("build", legacy.corpus.uri, legacy.dataset, "--set", "shards.audio=true")
    dataset = open_dataset(legacy.dataset)
    batches = (batch for split in dataset.splits for batch in dataset.batches(split, audio=True))
    assert [length for batch in batches for length in batch.audio_len if length] == [4800] * legacy.summary["accepted"]
    assert [record[:4] for record in stored(legacy.dataset)] == [record[:4] for record in records_of(legacy.summary)]


def formats(dataset):
    return [json.loads(path.read_text())["format"] for path in sorted(dataset.glob("versions/*"))]


def test_the_first_new_version_keeps_every_pack_and_shard(legacy, mute, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 6)  # so that a shard holds rows of several parts
    before, data = shown(legacy.dataset), {*legacy.dataset.glob("shards/*"), *legacy.dataset.glob("features/*")}
    result = ask("build", legacy.corpus.uri, legacy.dataset)
    assert (result["extracted"], result["shards_written"], formats(legacy.dataset)) == (0, 0, [1] * 7 + [3])
    assert {*legacy.dataset.glob("shards/*"), *legacy.dataset.glob("features/*")} == data
    for partition in (*result["partitions"].values(), *before["partitions"].values()):
        del partition["split_why"]  # it is worded anew
    for key in ("splits", "partitions", "rejects", "vocabulary"):
        assert rounded(result[key]) == rounded(before[key])
    assert [ask("diff", legacy.dataset)[kind]["utterances"] for kind in result["changes"]] == [0, 0, 0]

    legacy.corpus.edit("u006", text="other")
    result = ask("build", legacy.corpus.uri, legacy.dataset)
    assert (result["extracted"], result["shards_written"]) == (0, 1)
    assert [key["id"] for key in ask("diff", legacy.dataset, 7, 9)["changed"]["keys"]] == ["u006"]
    assert stored(legacy.dataset) == records_of(result)


def as_far_as(old, new):
    """An answer of today's, without the fields that an old one lacks."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


def test_old_versions_can_be_shown_diffed_and_rolled_back_to(first_release, legacy, mute):
    questions = [("show", "--version", 2), ("diff", 2, 7), ("diff", 6, 7)]
    expected = [first_release.ask(command, legacy.dataset, *rest) for command, *rest in questions]
    succeed("rollback", legacy.dataset, 2)
    assert as_far_as(expected, [ask(command, legacy.dataset, *rest) for command, *rest in questions]) == expected
    still_excluded = {name for name, reason in reasons(legacy.dataset).items() if reason == "excluded"}
    back = [record for record in records_of(expected[0]) if record[1] not in still_excluded]
    assert (formats(legacy.dataset)[-1], stored(legacy.dataset)) == (3, back)
    succeed("expire", legacy.dataset, "--keep", 2)
    for version in (7, 8):
        succeed("verify", legacy.dataset, "--version", version)


def test_a_migration_that_is_killed_loses_nothing(legacy, mute, tmp_path):
    arguments = ("--set", "checks.max_removed=0.9", "--workers", 1)
    for fatal in itertools.count(1, 5):
        dataset = shutil.copytree(legacy.dataset, tmp_path / str(fatal))
        with killed_at(fatal) as done:
            ask("build", legacy.corpus.uri, dataset, *arguments)
        assert stored(dataset) == records_of(legacy.summary)
        assert ask("build", legacy.corpus.uri, dataset, *arguments)["version"] == 8
        assert stored(dataset) == records_of(legacy.summary)
        if len(done) < fatal:
            break
    assert fatal > 15


def test_the_first_release_refuses_todays_format_and_expires_nothing(first_release, legacy):
    ask("build", legacy.corpus.uri, legacy.dataset, "--set", "checks.max_removed=0.9")
    files = {path: path.read_bytes() for path in legacy.dataset.rglob("*") if path.is_file()}
    for command in (
        ("expire", legacy.dataset, "--keep", 1),
        ("show", legacy.dataset),
        ("rollback", legacy.dataset, 3),
        ("build", legacy.corpus.uri, legacy.dataset, "--repair"),
    ):
        refused = first_release.run(*command)
        assert (refused.returncode, "has format 3, but this release reads 1" in refused.stderr) == (2, True)
    assert {path: path.read_bytes() for path in legacy.dataset.rglob("*") if path.is_file()} == files


def test_a_shard_that_the_first_release_gave_to_two_partitions_is_written_again(first_release, tmp_path):
    corpus, dataset = Corpus(tmp_path / "corpus", 4, split="train"), tmp_path / "dataset"
    for name in "ab":
        old = first_release.ask("build", corpus.uri, dataset, "--partition", name, "--set", "shards.size_mb=0.033")
    assert (old["accepted"], len(old["splits"]["train"]["shards"])) == (8, 1)
    result = ask("build", corpus.uri, dataset, "--partition", "a", "--set", "checks.max_removed=0.9")
    assert (result["accepted"], len(records_of(result)), result["extracted"]) == (8, 8, 0)
