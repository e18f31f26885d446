"""The tasks that apply `dag.retention_days`, called with no scheduler."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowSkipException

import etl_lib
from etl_lib.building.runtime.run import Run
from etl_lib.catalog import history
from etl_lib.storage import open_store
from speech_etl_airflow import operators
from speech_etl_airflow.corpus import CorpusFile
from speech_etl_airflow.retention import RetireOperator
from tests.corpus import Corpus

OLD, NEW = (str(datetime.now(UTC).date() - timedelta(days)) for days in (20, 1))


def test_a_retired_date_does_not_come_back_when_its_tasks_are_cleared(tmp_path):
    (tmp_path / "calls.yaml").write_text("dag: {source: '{date}', dataset: dataset, retention_days: 10}")
    corpus, store = CorpusFile.read(tmp_path / "calls.yaml"), open_store(tmp_path / "dataset")
    for day in (OLD, NEW):
        Corpus(tmp_path / day, 1, split="train")
        etl_lib.build(corpus.source, corpus.dataset, date=day)
    pushed = {}
    context = {
        "params": {"date": OLD, "confirm_removal": False, "repair": False},
        "dag_run": SimpleNamespace(run_type="manual", conf={}),
        "ti": SimpleNamespace(xcom_push=pushed.__setitem__),
    }
    RetireOperator(task_id="retire", corpus=corpus).execute(context)
    assert history.expired_numbers(store) == {1, 2}

    ended = Run(dataset=corpus.dataset, partition=OLD, id="ended", attempt="ended", base=0).model_dump()
    for task in (
        operators.ManifestOperator(task_id="manifest", corpus=corpus),
        operators.PlanOperator(task_id="plan", corpus=corpus, reference=ended),
    ):
        assert (task.execute(context), pushed.pop("run")["idle"]) == ([], "no_data")
    with pytest.raises(AirflowSkipException, match="retention_days"):
        operators.RecheckOperator(task_id="recheck", corpus=corpus, day=OLD).execute(context)
    assert list(history.read_version(store).partitions) == [NEW]
