import numpy as np
import pytest

import etl_lib
from tests.loader.made import held


def test_utterances_are_the_tables_rows_with_their_records(made):
    dataset, by_others = etl_lib.open_dataset(made.uri), len(held(made.uri))
    found = list(dataset.utterances("train"))
    for utterance in found:
        np.testing.assert_array_equal(utterance.pop("feat"), made.records[utterance["id"]].feat)
        np.testing.assert_array_equal(utterance.pop("token"), made.records[utterance["id"]].token)
    assert found == dataset.table("train").to_pylist()
    assert list(dataset.utterances("test")) == []
    assert len(held(made.uri)) <= by_others


def test_a_selection_and_a_wrong_one(made):
    dataset = etl_lib.open_dataset(made.uri)
    rows = [row for row in dataset.table().to_pylist() if row["frames"] > 80 and row["partition"] == "p1"]
    found = dataset.utterances(where="frames > 80", partitions="p1", columns="ID", features=False)
    assert list(found) == [{"ID": row["id"]} for row in rows] != []
    for wrong in ({"split": "tset"}, {"where": "frmes > 1"}, {"columns": "frmes"}, {"partitions": "p9"}):
        with pytest.raises(etl_lib.UsageError):
            dataset.utterances(**wrong)
