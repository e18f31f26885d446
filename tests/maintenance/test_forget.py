import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl_lib
from etl_lib.catalog import history
from etl_lib.catalog.leases import hold, live_leases
from etl_lib.catalog.verify import find_damage
from etl_lib.schema.hashes import hash_names
from etl_lib.storage import open_store
from tests.corpus import Corpus, index_rows, records, wav
from tests.faults import intercepted, killed_at
from tests.histories.commands import ask, run, shown, succeed, table

SETTINGS = {"shards.size_mb": 0.05, "shards.audio": True, "checks.max_rejected": 0.3}
HERS = [f"secret-{number}" for number in range(4)]
WORDS = [b"secret-", b"Zelda", b"zebra", b"zelda@example.org"]


def add_hers(corpus, *ids):
    corpus.add(*ids, speaker="Zelda", text="zebra", split="train", mail="zelda@example.org")


@pytest.fixture
def corpus(tmp_path):
    corpus = Corpus(tmp_path / "corpus", 9, speaker=lambda n: f"s{n % 3}", split=lambda n: "train" if n % 3 else "test")
    add_hers(corpus, *HERS)
    return corpus


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "dataset"


def traces_of(dataset, speaker="Zelda", ids=None):
    """Bytes that only those utterances have: their features in packs and in records, their FLACs and their hashes."""
    store, found = open_store(dataset), [*WORDS, hash_names([speaker]).tobytes()]
    for number in set(history.version_numbers(store)) - history.expired_numbers(store):
        for row in index_rows(dataset, number):
            if row["id"] in ids if ids else row["speaker"] == speaker:
                found.append(hash_names([row["id"]]).tobytes())
                if row["pack"]:
                    found += [row["samples_hash"][:8], store.read(row["pack"], at := row["pack_offset"], at + 64)]
                if row["shard"]:
                    record = store.read(row["shard"], row["offset"], row["offset"] + row["length"])
                    found += [record[200:264], record[-100:-36]]
                elif row["flac_file"]:
                    found.append(store.read(row["flac_file"], at := row["flac_offset"] + 200, at + 64))
    return set(found)


def unpacked(path, content):
    if path.endswith(".parquet"):
        sink, rows = pa.BufferOutputStream(), pq.read_table(pa.BufferReader(content))
        pq.write_table(rows, sink, compression="none", use_dictionary=False)
        return sink.getvalue().to_pybytes()
    return content


def holders(dataset, traces):
    """The kinds of stored file in which any of these can be found."""
    store = open_store(dataset)
    contents = ((path, unpacked(path, store.read(path))) for path in store.paths(""))
    return {path.partition("/")[0] for path, content in contents if any(each in content for each in traces)}


def kept_versions(dataset):
    return [entry["version"] for entry in ask("log", dataset) if not entry["expired"]]


def all_records(dataset):
    return {number: records(dataset, number) for number in kept_versions(dataset)}


def less_hers(versions):
    return {number: [each for each in found if not each[1].startswith("secret")] for number, found in versions.items()}


def assert_whole(dataset):
    for number in kept_versions(dataset):
        succeed("verify", dataset, "--version", number)
        opened, summary = etl_lib.open_dataset(dataset, number), shown(dataset, number)
        audio = summary["settings"]["shards"]["audio"]
        loaded = [name for split in opened.splits for each in opened.batches(split, audio=audio) for name in each.id]
        assert sorted(filter(None, loaded)) == sorted(record[1] for record in records(dataset, number))
        assert summary["listed"] == len(records(dataset, number)) + summary["rejected"]


def live_a_while(corpus, dataset):
    """Versions, a reject, a warning with clips, an exclusion, a stopped run and a model that all have her in them."""
    corpus.build(dataset, SETTINGS)
    corpus.edit("secret-0", text="zebra zebra")
    corpus.edit("secret-1", text="?")
    corpus.replace_audio("secret-2", wav("again", rate=8000))
    corpus.build(dataset)
    for day in range(3):
        corpus.add(f"later-{day}", speaker="s1", split="train")
        corpus.build(dataset)
    succeed("exclude", dataset, "--id", "secret-3", "--id", "u001")
    with pytest.raises(etl_lib.DataError):
        corpus.build(dataset, {"checks.max_rejected": 0})
    open_store(dataset).write(
        "models/0123456789abcdef-1/hypotheses/test.csv", b"id,hypothesis\nsecret-0,zebra\nu000,red\n"
    )


def test_a_speaker_goes_from_every_stored_file(corpus, place):
    live_a_while(corpus, place)
    traces, before = traces_of(place), all_records(place)
    everywhere = {"audio", "features", "index", "keys", "manifests", "models", "notes", "copies", "reports", "shards"}
    assert holders(place, traces) >= everywhere

    result = ask("forget", place, "--speaker", "Zelda", "--yes")

    assert holders(place, traces) == set()
    assert (result["utterances"], result["versions"], result["version"]) == (4, [1, 2, 3, 4, 5, 6], 7)
    assert all_records(place) == less_hers(before | {7: before[6]})
    assert_whole(place)
    assert [bool(entry["altered"]) for entry in ask("log", place)] == [False] + [True] * 6
    assert "altered by forget" in succeed("log", place)
    assert shown(place)["rejects"] == {"excluded": 1, "forgotten": 4}
    assert [row["id"] for row in table("show", place, "--rejects")] == [""] * 4 + ["u001"]
    assert open_store(place).read("models/0123456789abcdef-1/hypotheses/test.csv") == b"id,hypothesis\nu000,red\n"
    assert open_store(place).size(shown(place, 2)["report"].removeprefix(f"{place}/"))


def test_nothing_brings_them_back(corpus, dataset, tmp_path):
    live_a_while(corpus, dataset)
    traces = traces_of(dataset)
    succeed("forget", dataset, "--speaker", "Zelda", "--yes")
    assert not corpus.build(dataset)["published"]

    add_hers(corpus, "secret-new")
    assert corpus.build(dataset, {"exclude.speakers": ["Zelda"]})["extracted"] == 0
    succeed("rollback", dataset, 1)
    for kind in ("index", "forgotten"):
        for path in sorted(dataset.glob(f"{kind}/*"))[kind == "forgotten" :]:
            path.unlink()
    corpus.build(dataset, {"features.dim": 10}, repair=True)
    assert len(list(dataset.glob("forgotten/*"))) == 2
    for name in HERS:  # the source no longer says whose they are
        corpus.edit(name, speaker="")
    corpus.remove("secret-new")
    corpus.build(dataset)
    assert shown(dataset)["rejects"] == {"excluded": 1, "forgotten": 4}
    for name in HERS:  # now the audio is passed over, and a warning would name it
        del corpus.rows[name]
    corpus.save()
    assert "passed_over" in [finding["check"] for finding in corpus.build(dataset)["findings"]]
    assert holders(dataset, traces) == set()


def test_the_other_records_can_still_be_rewritten_from_their_packs(corpus, dataset, tmp_path):
    corpus.build(dataset, SETTINGS)
    succeed("forget", dataset, "--speaker", "Zelda", "--yes")
    assert corpus.build(dataset, {"features.deltas": False})["extracted"] == 0
    corpus.remove(*HERS)
    assert corpus.build(dataset)["rejected"] == 0
    corpus.build(tmp_path / "fresh", SETTINGS | {"features.deltas": False})
    assert records(dataset) == records(tmp_path / "fresh")
    assert_whole(dataset)


def test_only_the_files_concerned_are_rewritten(corpus, dataset, tmp_path):
    Corpus(tmp_path / "other", 8, split="train").build(dataset, SETTINGS, partition="other")
    first = [*history.read_version(open_store(dataset)).files]
    stamps = {
        path: path.stat().st_mtime_ns for path in (dataset / "versions/000001.json", Path(shown(dataset)["report"]))
    }
    corpus.build(dataset)
    assert ask("forget", dataset, "--id", "secret-0", "--yes")["versions"] == [2]
    assert history.read_version(open_store(dataset), 1).files == first
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}
    assert_whole(dataset)


def test_someone_whom_only_expired_versions_had(corpus, dataset):
    corpus.replace_audio("secret-2", wav("again", rate=8000))
    corpus.build(dataset, SETTINGS)
    traces = traces_of(dataset)
    corpus.remove(*HERS)
    corpus.build(dataset, confirm_removal=True)
    succeed("expire", dataset, "--keep", 1)
    assert holders(dataset, traces) == {"features"}
    assert "If only expired versions had such a name" in run("forget", dataset, "--speaker", "Zelda", "--yes").said
    succeed("forget", dataset, "--speaker", "Zelda", "--anyway", "--yes")
    assert holders(dataset, traces) == set()
    assert_whole(dataset)


def test_a_kill_loses_nothing_and_the_next_run_finishes(corpus, dataset, tmp_path):
    corpus.build(dataset, SETTINGS | {"shards.size_mb": 1})
    corpus.edit("secret-1", text="?")
    corpus.build(dataset, {"exclude.ids": ["secret-3"]})
    traces, before = traces_of(dataset), all_records(dataset)
    with intercepted(lambda number, path, perform: perform()) as writes:
        succeed("forget", shutil.copytree(dataset, tmp_path / "trial"), "--speaker", "Zelda", "--yes")
    for fatal in range(1, len(writes)):
        copy = shutil.copytree(dataset, tmp_path / f"killed-{fatal}")
        with killed_at(fatal):
            run("forget", copy, "--speaker", "Zelda", "--yes")
        shutil.rmtree(copy / "leases")  # as if they had lapsed
        for number, found in all_records(copy).items():
            assert found in (before.get(number), less_hers(before)[min(number, 2)]), writes[fatal]
            assert not find_damage(open_store(copy), history.read_version(open_store(copy), number))
        has_begun = any(path.startswith("forgotten/") for path in writes[:fatal])
        assert bool(run("verify", copy).status) == (has_begun and "forgotten/000002.json" not in writes[:fatal])
        if fatal % 3 == 0:
            succeed("expire", copy)
        if fatal % 5 == 0:
            corpus.build(copy)
        succeed("forget", copy, "--speaker", "Zelda", "--yes")
        assert holders(copy, traces) == set(), writes[fatal]
        assert all(found == less_hers(before)[min(number, 2)] for number, found in all_records(copy).items())


def test_an_unfinished_run_shows_everywhere_and_needs_no_names(corpus, dataset, tmp_path):
    live_a_while(corpus, dataset)
    traces = traces_of(dataset)

    def stop_at_the_first_version(number, path, perform):
        if path == "copies/000001.json":
            raise etl_lib.StorageError("The bucket is away.")
        perform()

    with intercepted(stop_at_the_first_version):
        assert run("forget", dataset, "--speaker", "Zelda", "--yes").status == 1
    refused = (
        ("rollback", dataset, 1),
        ("verify", dataset),
        ("export", dataset, tmp_path / "out", "--as", "tfrecord"),
    )
    for command in (*refused, ("log", dataset), ("show", dataset), ("show", dataset, "--manifest")):
        assert ("was cut short" in (result := run(*command)).said, bool(result.status)) == (True, command in refused)
    assert (shown(dataset)["green"], shown(dataset)["forget_unfinished"]) == (False, True)
    assert ask("log", dataset)[0]["forget_unfinished"]
    succeed("forget", dataset, "--yes")
    assert not any("cut short" in succeed(command, dataset) for command in ("log", "show", "verify"))
    succeed("rollback", dataset, 1)
    assert holders(dataset, traces) == set()
    assert "Name what to forget" in run("forget", dataset, "--yes").said


def test_it_first_shows_what_it_will_do(corpus, dataset, monkeypatch):
    corpus.add("copy", audio=corpus.store.read("secret-0.wav"), speaker="s1", split="train")
    corpus.add("loud", speaker="ZELDA", split="train")
    corpus.build(dataset, SETTINGS)
    with intercepted(lambda number, path, perform: perform()) as writes:
        said = succeed("forget", dataset, "--speaker", "Zelda", "--dry-run")
        for answer in ("", "n\n"):
            monkeypatch.setattr("sys.stdin", io.StringIO(answer))
            assert run("forget", dataset, "--speaker", "Zelda").status == 2
    assert not writes
    assert "Zelda, in main: 4 utterances (2.0 s)\n    secret-0  “zebra”" in said
    assert "differ only in case, and stay unless you name them too: ZELDA." in said
    assert "In another case it has ZELDA, Zelda." in run("forget", dataset, "--speaker", "ZeLda", "--yes").said
    assert "stay unless you name them too: copy (partition main)" in said
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    said = succeed("forget", dataset, "--speaker", "Zelda")
    assert all(word in said for word in ("Erased", "the source", "weights", "caches", "soft delete"))
    assert ask("forget", dataset, "--speaker", "Zelda", "--yes")["already_done"]
    assert shown(dataset)["version"] == 2


def test_an_answer_holds_only_for_the_plan_that_was_shown(corpus, dataset, monkeypatch):
    def build_and_agree():
        add_hers(corpus, "secret-new")
        corpus.build(dataset)
        return "y"

    corpus.build(dataset, SETTINGS)
    monkeypatch.setattr("sys.stdin", SimpleNamespace(readline=build_and_agree))
    assert "has changed since that plan" in run("forget", dataset, "--speaker", "Zelda").said
    assert shown(dataset)["accepted"] == 14


def test_a_name_that_matches_nothing(corpus, dataset):
    corpus.build(dataset, SETTINGS)
    result = run("forget", dataset, "--speaker", "Zelda", "--speaker", "Yves", "--yes")
    assert (result.status, shown(dataset)["version"]) == (2, 1)
    assert "'Yves'" in result.said
    succeed("forget", dataset, "--speaker", "Yves", "--anyway", "--yes")
    corpus.add("his", speaker="Yves")
    assert corpus.build(dataset)["rejects"] == {"forgotten": 1}


def test_a_csv_names_the_partition(corpus, dataset, tmp_path):
    for name in ("a", "b"):
        Corpus(tmp_path / name, 4, split="train").build(dataset, {"exclude.ids": ["u001"]}, partition=name)
    (names := tmp_path / "names.csv").write_text("id;partition\r\nu000;a\r\nu001;a\r\n", "utf-8-sig")
    succeed("forget", dataset, "--from", names, "--yes")
    for name in ("a", "b"):
        assert not etl_lib.build(tmp_path / name, dataset, partition=name)["published"]
    accepted = [(row["partition"], row["id"]) for row in table("show", dataset, "--manifest")]
    assert accepted == [("a", "u002"), ("a", "u003"), ("b", "u000"), ("b", "u002"), ("b", "u003")]


def test_a_whole_partition_and_then_everything(corpus, dataset, tmp_path):
    add_hers(alone := Corpus(tmp_path / "alone"), "secret-9")
    corpus.build(dataset, SETTINGS)
    alone.build(dataset, partition="alone")
    succeed("forget", dataset, "--speaker", "Zelda", "--yes")
    assert not alone.build(dataset, partition="alone")["published"]
    alone.remove("secret-9")
    assert list(alone.build(dataset, partition="alone")["partitions"]) == ["main"]
    succeed("forget", dataset, *(f"--speaker=s{number}" for number in range(3)), "--yes")
    assert (shown(dataset)["accepted"], list(dataset.glob("shards/*")), list(dataset.glob("features/*"))) == (0, [], [])


def test_a_leak_no_longer_names_its_twin(corpus, dataset):
    corpus.edit("secret-0", split="test")
    corpus.add("copy", audio=corpus.store.read("secret-0.wav"), speaker="s1", split="train")
    assert corpus.build(dataset, SETTINGS)["rejects"] == {"leaked": 1}
    succeed("forget", dataset, "--speaker", "Zelda", "--yes")
    assert holders(dataset, WORDS) == set()
    assert corpus.build(dataset)["rejects"] == {"forgotten": 4}


def test_an_id_that_is_now_anothers_stays_theirs(corpus, dataset):
    corpus.build(dataset, SETTINGS)
    corpus.edit("secret-0", speaker="s1")
    corpus.build(dataset)
    succeed("forget", dataset, "--speaker", "Zelda", "--yes")
    assert ["secret-0" in [each[1] for each in records(dataset, number)] for number in (1, 2, 3)] == [False, True, True]
    assert_whole(dataset)


def test_an_archives_words_are_not_kept_again(corpus, dataset, tmp_path):
    with tarfile.open(archive := tmp_path / "corpus.tar.gz", "w:gz") as file:
        file.add(corpus.uri, "corpus")
    etl_lib.build(archive, dataset, settings=SETTINGS)
    assert "receipts" in holders(dataset, WORDS)
    succeed("forget", dataset, "--speaker", "Zelda", "--yes")
    assert holders(dataset, WORDS) == set()
    assert not etl_lib.build(archive, dataset)["published"]
    assert etl_lib.build(archive, dataset, settings={"features.dim": 10})["extracted"] == 9
    assert holders(dataset, WORDS) == set()


def test_before_the_first_version(corpus, dataset):
    for name in HERS:
        corpus.edit(name, text="?")
    with pytest.raises(etl_lib.DataError):
        corpus.build(dataset)
    succeed("forget", dataset, *(f"--id={name}" for name in HERS), "--yes")
    assert holders(dataset, WORDS) == set()
    assert corpus.build(dataset)["rejects"] == {"forgotten": 4}


@pytest.mark.parametrize(("kind", "message"), [("write", "holds a lease"), ("train", "training job")])
def test_it_gives_way_to_running_work(corpus, dataset, kind, message):
    corpus.build(dataset, SETTINGS)
    with hold(open_store(dataset), kind, version=1):
        result = run("forget", dataset, "--speaker", "Zelda", "--yes")
    assert (result.status, shown(dataset)["accepted"], list(dataset.glob("forgotten"))) == (1, 13, [])
    assert message in result.said


def test_a_build_that_was_killed_on_this_host_holds_nothing_up(corpus, dataset):
    corpus.build(dataset, SETTINGS)
    corpus.add("new", split="train")
    code = """if True:
        import sys, etl_lib, etl_lib.building.build as steps
        steps.share_parts = lambda run: input("extracted\\n")
        etl_lib.build(*sys.argv[1:])"""
    with subprocess.Popen([sys.executable, "-c", code, corpus.uri, dataset], stdin=PIPE, stdout=PIPE) as build:
        assert build.stdout.readline() == b"extracted\n"
        assert "holds a lease" in run("forget", dataset, "--speaker", "Zelda", "--yes").said
        build.kill()
        os.waitid(os.P_PID, build.pid, os.WEXITED | os.WNOWAIT)  # it is dead, though nobody has collected it yet
        succeed("forget", dataset, "--speaker", "Zelda", "--yes")

    store = open_store(dataset)
    terms = json.loads(store.read(store.paths("leases")[0]))
    terms["process"]["host"] = "another machine"
    store.write("leases/write--1.json", json.dumps(terms).encode())
    assert "holds a lease" in run("expire", dataset).said


def test_a_lease_that_waits_for_airflows_next_task_outlives_its_process(dataset):
    with hold(store := open_store(dataset), "write", "a run of the DAG", linger=True):
        pass
    assert [terms.process for terms in live_leases(store, "write").values()] == [None]


def test_a_reader_that_meets_it_is_told_to_open_the_version_again(corpus, dataset):
    corpus.build(dataset, SETTINGS)
    opened = etl_lib.open_dataset(dataset)
    batches = opened.batches("train")
    succeed("forget", dataset, "--speaker", "Zelda", "--yes")
    for read in (lambda: list(batches), opened.table):
        with pytest.raises(etl_lib.DataError, match=r"rewritten by `speech-etl forget`.*open it again\.$"):
            read()

    opened = etl_lib.open_dataset(dataset)
    corpus.build(dataset, {"features.dim": 10})
    succeed("expire", dataset, "--keep", 1)
    with pytest.raises(etl_lib.DataError, match="has expired since it was opened"):
        opened.table()
    next(dataset.glob("index/*")).unlink()
    with pytest.raises(etl_lib.DataError, match="--repair"):
        etl_lib.open_dataset(dataset).table()


def test_a_build_waits_for_it_and_expire_gives_way(corpus, dataset):
    corpus.build(dataset, SETTINGS)
    corpus.add("new", split="train")

    def hold_until(until):
        open_store(dataset).write("leases/forget--1.json", json.dumps({"kind": "forget", "until": until}).encode())

    hold_until(time.time() + 600)
    assert "holds a lease" in run("expire", dataset).said
    hold_until(until := time.time() + 2)
    assert corpus.build(dataset)["published"]
    assert time.time() > until


def test_a_build_that_listed_its_source_before_does_not_bring_them_in(corpus, dataset, tmp_path):
    corpus.build(dataset, SETTINGS)
    add_hers(late := Corpus(tmp_path / "late", 3, split="train"), "secret-9")
    done = []

    def forget_first(number, path, perform):
        if not done:
            done.append(path)
            succeed("forget", dataset, "--speaker", "Zelda", "--yes")
        return perform()

    with intercepted(forget_first):
        assert late.build(dataset, partition="late")["rejects"] == {"forgotten": 5}
    assert holders(dataset, WORDS) == set()


def test_damage(corpus, dataset):
    corpus.build(dataset, SETTINGS)
    traces = traces_of(dataset)
    Path(open_store(dataset).uri(next(row["shard"] for row in index_rows(dataset) if row["id"] == HERS[0]))).unlink()
    assert "--repair" in run("forget", dataset, "--speaker", "Zelda", "--yes").said
    corpus.build(dataset, repair=True)
    assert ask("forget", dataset, "--speaker", "Zelda", "--yes")["expired"] == [1]
    assert (holders(dataset, traces), kept_versions(dataset)) == (set(), [3, 2])

    shutil.rmtree(dataset / "forgotten")
    with pytest.raises(etl_lib.DataError, match="could bring those utterances back"):
        corpus.build(dataset)
    succeed("forget", dataset, "--speaker", "Zelda", "--anyway", "--yes")
    assert corpus.build(dataset)["rejects"] == {"forgotten": 4}


def test_a_dataset_of_the_first_release(corpus, dataset, tmp_path, first_release):
    other = Corpus(tmp_path / "other", 4, split="train")
    first_release.succeed("build", other.uri, dataset, "--partition", "other")
    corpus.replace_audio("secret-2", wav("again", rate=8000))
    first_release.succeed("build", corpus.uri, dataset)
    corpus.edit("u000", text="left")
    first_release.succeed("build", corpus.uri, dataset, "--set", "exclude.ids=secret-3")
    traces, before = traces_of(dataset), all_records(dataset)
    assert "versions" in holders(dataset, traces)

    succeed("forget", dataset, "--speaker", "Zelda", "--yes")

    assert holders(dataset, traces) == set()
    assert all_records(dataset) == less_hers(before | {4: before[3]})
    assert_whole(dataset)
    assert "format 3" in first_release.run("build", corpus.uri, dataset).stderr
    assert corpus.build(dataset)["extracted"] == 0  # it applies today's defaults
    assert (holders(dataset, traces), corpus.build(dataset)["published"]) == (set(), False)
