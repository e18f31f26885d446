"""Decides whether a run trains, and on which version.

Of runs that overlap, such as a backfill's, only the last one does.
"""

from typing import Any, cast

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowSkipException

from speech_etl_airflow.corpus import CorpusFile
from speech_etl_airflow.form import training_overrides
from speech_etl_airflow.outcomes import failing_at_once, say, skip

_FINISHED = {"success", "failed", "skipped", "upstream_failed", "removed"}


class ChooseVersionOperator(BaseOperator):
    """A run that wants training leaves a note in the asset's state. The last run finds it, even if that run failed."""

    def __init__(self, *, corpus: CorpusFile, **options: Any) -> None:
        super().__init__(**options)
        self.corpus = corpus

    def execute(self, context: Context) -> dict[str, Any]:
        from etl_lib.catalog.history import latest_number
        from etl_lib.storage import open_store

        params = context["params"]
        built = context["ti"].xcom_pull(task_ids="publish", key="outcome") is not None
        wanted = built and (params["train"] or params["retrain"])
        job = {"again": params["retrain"], "overrides": training_overrides(context)}
        particular = wanted and any(job.values())
        state, note = context["asset_state_store"][self.corpus.asset], f"speech_etl.training_due.{self.dag_id}"
        # What a person asked of one run starts at once. A backfill asks the same of all its runs, and means it once.
        takes_turns = not particular or context["dag_run"].run_type == "backfill"
        if takes_turns:
            if not particular and (noted := state.get(note)):
                job = cast(dict[str, Any], noted)
            elif not wanted:
                raise skip(f"This run {'was told not to train' if built else 'failed to publish'}.", quiet=not built)
            else:  # before looking at the others, so that one that finishes meanwhile finds the note
                state.set(note, job)
            if ahead := self._run_ahead(context["ti"]):
                say("Training was left to a later run.", waits_for=ahead)
                raise AirflowSkipException(f"Run {ahead} has yet to publish. The last run to finish will train.")
        with failing_at_once():
            version = latest_number(open_store(self.corpus.dataset))
        if takes_turns:
            state.delete(note)
        if not version:
            raise skip("The dataset has no version to train on yet.")
        return {"version": version, **job}

    def _run_ahead(self, task: Any) -> str | None:
        """Return a run that may still publish. The tasks of a cancelled backfill's runs stay unfinished for ever."""
        runs = task.get_task_states(self.dag_id, task_ids=sorted(self.upstream_task_ids))
        unfinished = (run for run, states in runs.items() if not _FINISHED.issuperset(states.values()))
        return next(
            (run for run in unfinished if task.get_dagrun_state(self.dag_id, run) in ("queued", "running")), None
        )
