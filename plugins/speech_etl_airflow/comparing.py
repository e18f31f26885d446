"""Defines the task that tells whether a new model is better than the best earlier one, and makes its asset event."""

from __future__ import annotations

from typing import Any

from airflow.sdk import BaseOperator, Context

from etl_lib.errors import UsageError, quoting_no_data
from speech_etl_airflow.corpus import CorpusFile
from speech_etl_airflow.events import announce_once
from speech_etl_airflow.outcomes import failing_at_once, say


class CompareOperator(BaseOperator):
    template_fields = ("trained",)

    def __init__(self, *, corpus: CorpusFile, trained: Any, **options: Any) -> None:
        super().__init__(inlets=[corpus.models_asset], outlets=[corpus.models_asset], **options)
        self.corpus, self.trained = corpus, trained

    def execute(self, context: Context) -> dict[str, Any]:
        from etl_lib.storage import open_store
        from etl_lib.training.evaluation.comparison import compare
        from etl_lib.training.model.models import find_model

        with failing_at_once(), quoting_no_data(UsageError):
            store, name = open_store(self.corpus.dataset), self.trained["model"].rpartition("/")[2]
            if not (model := find_model(store, name)):
                raise UsageError(f"The model {name} has been deleted. Trigger a run that trains again.")
            verdict = compare(store, model)
        self.log.info("%s", verdict)
        say(str(verdict))
        # No slices: they may name speakers, and `forget` cannot reach Airflow's database.
        names = {"verdict", "against", "split", "utterances", "rate", "earlier", "new", "interval"}
        extra = self.trained | verdict.model_dump(mode="json", include=names if verdict.against else {"verdict"})
        announce_once(context, self.corpus.models_asset, extra, f"Model {name}", model.created)
        return extra
