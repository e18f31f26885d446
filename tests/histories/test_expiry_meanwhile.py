"""While a run is listing, another publishes and `expire --keep 1` frees the version that the first started from."""

from contextlib import contextmanager
from unittest import mock

import pytest

from etl_lib.storage import Store
from tests.histories.commands import ask, stored, succeed


@contextmanager
def overtaken(method, when, other, dataset):
    """The rival and expire run just before the first call of a store's `method` for which `when` holds."""
    original, pending = getattr(Store, method), [True]

    def wrapper(store, path="", *arguments, **options):
        if when(store.uri(path)) and pending and pending.pop():
            other.build(dataset, partition="other")
            assert ask("expire", dataset, "--keep", 1)["expired"] == [1]
        return original(store, path, *arguments, **options)

    with mock.patch.object(Store, method, wrapper):
        yield
    assert not pending


@pytest.mark.parametrize("flags", [[], ["--repair"], ["--dry-run"], ["--dry-run", "--repair"]], ids=str)
@pytest.mark.parametrize("changed", [True, False], ids=["changed", "unchanged"])
def test_a_build_goes_on_from_the_current_version(corpus, other, dataset, flags, changed):
    corpus.build(dataset)
    if changed:
        corpus.add("new", seconds=0.2, split="train")
    with overtaken("files", lambda uri: uri == corpus.uri, other, dataset):
        result = ask("build", corpus.uri, dataset, *flags)
    publishes = changed and "--dry-run" not in flags
    assert (result["version"], result["published"], len(stored(dataset))) == (2 + publishes, publishes, 8 + publishes)
    if "--dry-run" in flags:
        assert (result["dry_run"]["added"], result["dry_run"]["to_repair"]) == (changed, [])
    succeed("verify", dataset)


@pytest.mark.parametrize("flags", [[], ["--dry-run"]], ids=str)
def test_a_repair_does_not_take_expired_files_for_damage(corpus, other, dataset, flags):
    corpus.build(dataset)
    with overtaken("read", lambda uri: "/index/" in uri, other, dataset):
        result = ask("build", corpus.uri, dataset, "--repair", *flags)
    assert (result["version"], result["published"]) == (2, False)
    assert not result.get("dry_run", {}).get("would_publish")
