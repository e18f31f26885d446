import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from etl_lib import code_cache
from etl_lib.code_cache import cached


@pytest.fixture
def beside(tmp_path, monkeypatch):
    """The folder beside the bytecode of an installation in `tmp_path`, where the user's home is too."""
    monkeypatch.setattr(code_cache, "_PACKAGE", tmp_path / "package")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return tmp_path / "package/__pycache__"


def get(fresh, inputs=b"inputs", name="kernel"):
    return cached(name, inputs, lambda: fresh)


def test_code_is_kept_by_its_name_until_its_inputs_change(beside):
    assert [get(b"first"), get(b"unused"), get(b"other", name="other")] == [b"first", b"first", b"other"]
    assert [get(b"second", b"changed"), get(b"unused", b"changed")] == [b"second", b"second"]
    assert len(list(beside.iterdir())) == 2


@pytest.mark.parametrize("damage", [lambda _: b"", lambda whole: whole[:-1], lambda whole: whole[:-1] + b"?"])
def test_a_damaged_file_is_replaced(beside, damage):
    get(b"first")
    (file,) = beside.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [get(b"second"), get(b"unused")] == [b"second", b"second"]


@pytest.mark.parametrize("mode", [0o775, 0o757])
@pytest.mark.parametrize("whole_folder", [False, True])
def test_nothing_is_loaded_that_others_may_write(beside, mode, whole_folder):
    get(b"first")
    (beside if whole_folder else next(beside.iterdir())).chmod(mode)
    assert [get(b"second"), get(b"unused")] == [b"second", b"second"]


def test_another_users_file_is_not_loaded(beside, monkeypatch):
    get(b"first")
    if os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    else:
        os.chown(next(beside.iterdir()), 1234, -1)
    assert get(b"second") == b"second"


def test_a_link_is_not_followed(beside, tmp_path):
    get(b"first")
    (file,) = beside.iterdir()
    file.symlink_to(file.rename(tmp_path / "elsewhere"))
    assert get(b"second") == b"second"


def test_an_installation_that_cannot_be_written_uses_the_users_cache_and_never_the_working_folder(
    beside, tmp_path, monkeypatch
):
    beside.parent.touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", "dataset")
    assert [get(b"first"), get(b"unused")] == [b"first", b"first"]
    assert [file.parent for file in tmp_path.rglob("*.code")] == [tmp_path / "home/.cache/speech-etl"]


def test_with_nowhere_to_write_it_is_generated_each_time(beside, tmp_path):
    beside.parent.touch()
    (tmp_path / "home").touch()
    assert [get(b"first"), get(b"second")] == [b"first", b"second"]


def test_rival_writers_and_readers_get_whole_code_for_their_own_inputs(beside):
    codes = [bytes([number % 3]) * 100_000 for number in range(60)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda code: get(code, code[:1]), codes)) == codes
    assert len(list(beside.iterdir())) == 1
