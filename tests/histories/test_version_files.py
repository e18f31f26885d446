"""A lost version file comes back as it was, and a number never names two versions."""

import shutil

import pytest

import etl_lib
from tests.faults import Killed, intercepted
from tests.histories.commands import ask, run, shown, stored, succeed


@pytest.fixture(autouse=True)
def three_versions(corpus, dataset):
    for text in ("one", "ü", "é"):
        corpus.edit("u001", text=text)
        corpus.build(dataset)


def lose(dataset, number, *folders):
    for folder in folders:
        (dataset / folder / f"{number:06d}.json").unlink()


@pytest.mark.parametrize("number", [2, 3])
@pytest.mark.parametrize("command", ["build", "repair", "rollback"])
def test_a_command_that_publishes_puts_the_file_back_first(corpus, dataset, number, command):
    file = dataset / f"versions/{number:06d}.json"
    content, before = file.read_bytes(), stored(dataset, number)
    file.unlink()
    corpus.edit("u001", text="à")
    if command == "rollback":
        succeed("rollback", dataset, 1)
    else:
        corpus.build(dataset, repair=command == "repair")
    assert (file.read_bytes(), stored(dataset, number)) == (content, before)
    assert shown(dataset)["version"] == 4
    assert shown(dataset)["vocabulary"][29:31] == ["ü", "é"]


def test_readers_and_expire_go_by_the_copies(corpus, dataset):
    before = stored(dataset)
    shutil.rmtree(dataset / "versions")
    assert etl_lib.open_dataset(dataset).version == 3
    assert [entry["version"] for entry in ask("log", dataset)] == [3, 2, 1]
    assert ask("build", corpus.uri, dataset, "--dry-run")["version"] == 3
    assert not (dataset / "versions").exists()
    assert ask("expire", dataset, "--keep", 1)["kept"] == [3]
    assert stored(dataset) == before


def test_verify_names_the_lost_file_and_a_repair_needs_no_new_version(corpus, dataset):
    lose(dataset, 3, "versions")
    result = run("verify", dataset)
    assert (result.status, "000003.json is missing" in result.said) == (1, True)
    assert not corpus.build(dataset, repair=True)["published"]
    succeed("verify", dataset)


@pytest.mark.parametrize("folder", ["versions", "copies"])
def test_a_repair_restores_a_damaged_file_of_an_earlier_version(corpus, dataset, folder):
    file = dataset / folder / "000002.json"
    content = file.read_bytes()
    file.write_bytes(content[:-20])
    corpus.build(dataset, repair=True)
    assert file.read_bytes() == content


def test_expire_keeps_a_version_whose_copy_is_whole(dataset):
    before = stored(dataset, 2)
    (dataset / "versions/000002.json").write_bytes(b"{")
    assert ask("expire", dataset, "--keep", 2)["kept"] == [2, 3]
    (dataset / "versions/000002.json").unlink()
    assert stored(dataset, 2) == before


def test_the_next_run_makes_the_copy_that_a_kill_prevented(corpus, dataset):
    def die_before_the_copy(number, path, perform):
        if path == "copies/000004.json":
            raise Killed
        perform()

    corpus.edit("u001", text="à")
    with intercepted(die_before_the_copy), pytest.raises(Killed):
        corpus.build(dataset)
    before = stored(dataset, 4)
    assert not corpus.build(dataset)["published"]
    lose(dataset, 4, "versions")
    assert stored(dataset) == before


@pytest.mark.parametrize("command", ["repair", "rollback"])
def test_with_both_files_lost_the_number_stays_taken(corpus, dataset, command):
    lose(dataset, 3, "versions", "copies")
    corpus.edit("u001", text="à")
    for result in (run("build", corpus.uri, dataset), run("verify", dataset), run("show", dataset, "--version", 3)):
        assert (result.status, "--repair" in result.said) == (1, True)
    result = run("rollback", dataset, 2) if command == "rollback" else run("build", corpus.uri, dataset, "--repair")
    assert "Version 3 and its copy are both lost" in result.said
    assert [entry["version"] for entry in ask("log", dataset)] == [4, 2, 1]


def test_an_expired_version_shows_that_it_had_a_successor(corpus, dataset):
    before = stored(dataset)
    succeed("expire", dataset, "--keep", 1)
    lose(dataset, 3, "versions", "copies")
    shutil.rmtree(dataset / "published")  # which the first release did not write
    assert corpus.build(dataset, repair=True)["version"] == 4
    assert stored(dataset) == before
