from tests.histories.commands import stored, succeed


def test_a_rollback_keeps_out_whom_any_later_version_excludes(corpus, dataset):
    corpus.build(dataset, {"exclude.speakers": ["s0"]})
    corpus.build(dataset, {"exclude.speakers": ["s0", "s1", "s2"], "exclude.ids": ["u005"]})
    assert "What was excluded stays out." in succeed("rollback", dataset, 1)
    assert len(stored(dataset)) == 2
