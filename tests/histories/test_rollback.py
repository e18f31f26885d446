from tests.histories.commands import stored, succeed


def test_a_rollback_says_whom_it_no_longer_excludes(corpus, dataset):
    corpus.build(dataset, {"exclude.speakers": ["s0"]})
    corpus.build(dataset, {"exclude.speakers": ["s0", "s1", "s2"], "exclude.ids": ["u005"]})
    said = succeed("rollback", dataset, 1)
    assert "no longer excludes these speakers: s1, s2." in said
    assert "no longer excludes these ids: u005." in said
    assert len(stored(dataset)) == 5

    assert "no longer" not in succeed("rollback", dataset, 2)
    assert len(stored(dataset)) == 2
