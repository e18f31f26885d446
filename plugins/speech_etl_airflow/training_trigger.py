"""Waits for a remote training job in the triggerer, which holds no worker."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.triggers.base import BaseTrigger, TriggerEvent

from etl_lib.errors import UsageError
from etl_lib.settings import TrainSettings

if TYPE_CHECKING:
    from etl_lib.training.jobs.claims import Claim
    from etl_lib.training.jobs.run import Training

WAITING_TRY = "waiting_try"  # the key of the XCom in which the task says which of its tries last deferred


def open_training(dataset: str, settings: TrainSettings) -> Training:
    """Prepare to train with the credentials of the Airflow connection that `train.connection` names, through its
    provider's hook.
    """
    from etl_lib.training.jobs.run import Training

    try:
        credentials = _credentials(settings.launcher, settings.connection) if settings.connection else None
    except AirflowNotFoundException:
        raise UsageError(f"train.connection is {settings.connection!r}, but Airflow has no such connection.") from None
    except ImportError as error:
        raise UsageError(f"train.connection needs Airflow's provider for {settings.launcher}: {error}.") from None
    return Training(dataset, settings, credentials)


def _credentials(launcher: str, connection: str) -> Any:
    if launcher == "kubernetes":
        from airflow.providers.cncf.kubernetes.hooks.kubernetes import KubernetesHook

        return KubernetesHook(connection).get_conn()
    if launcher == "vertex":
        from airflow.providers.google.common.hooks.base_google import GoogleBaseHook

        return GoogleBaseHook(connection).get_credentials()
    return None


class TrainingTrigger(BaseTrigger):
    """Fires with the job's status once it has ended, or at the time `until`. Calls block, so run in a thread."""

    def __init__(self, dataset: str, settings: dict[str, Any], claim: dict[str, Any], until: float) -> None:
        super().__init__()
        self.dataset, self.settings, self.claim, self.until = dataset, settings, claim, until

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"dataset": self.dataset, "settings": self.settings, "claim": self.claim, "until": self.until}
        return f"{type(self).__module__}.{type(self).__qualname__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        training, claim = await asyncio.to_thread(self._open)
        from etl_lib.training.jobs.run import POLL_SECONDS

        while (status := await asyncio.to_thread(training.poll, claim)).phase == "running" and time.time() < self.until:
            await asyncio.sleep(POLL_SECONDS)
        yield TriggerEvent(status.model_dump())

    async def on_kill(self) -> None:
        """Airflow calls this when a user ends the task, but also when the trigger moves (apache/airflow#73454)."""
        if await asyncio.to_thread(self._has_moved):
            self.log.info("Another triggerer has taken over. The job goes on.")
            return
        training, claim = await asyncio.to_thread(self._open)
        await asyncio.to_thread(training.cancel, claim)

    def _has_moved(self) -> bool:
        """Tell whether the try that made this trigger still waits for the job. If Airflow cannot tell, this raises,
        and the job goes on.
        """
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
        from airflow.sdk.execution_time.xcom import XCom

        if not (task := self.task_instance):
            return False
        states = RuntimeTaskInstance.get_task_states(task.dag_id, task_ids=[task.task_id], run_ids=[task.run_id])
        state = states.get(task.run_id, {}).get(task.task_id)
        # At `until` the other triggerer wakes the task, which renews the job's pin and defers again.
        if state != "deferred" and not (time.time() >= self.until and state in ("scheduled", "queued", "running")):
            return False
        # A cleared task can defer again within two seconds, which may be before the triggerer has noticed.
        waiting = XCom.get_one(key=WAITING_TRY, dag_id=task.dag_id, task_id=task.task_id, run_id=task.run_id)
        return waiting in (None, task.try_number)

    def _open(self) -> tuple[Training, Claim]:
        from etl_lib.training.jobs.claims import Claim

        return open_training(self.dataset, TrainSettings(**self.settings)), Claim(**self.claim)
