"""Starts a job where it is to run. A remote launcher's client library is imported only when that launcher is used."""

from typing import Any

from etl_lib.settings import TrainSettings
from etl_lib.training.jobs.launchers.local import LocalLauncher
from etl_lib.training.jobs.launchers.status import RemoteLauncher, Status

__all__ = ["LocalLauncher", "RemoteLauncher", "Status", "remote_launcher"]


def remote_launcher(settings: TrainSettings, credentials: Any = None) -> RemoteLauncher:
    if settings.launcher == "kubernetes":
        from etl_lib.training.jobs.launchers.kubernetes import KubernetesLauncher

        return KubernetesLauncher(settings.kubernetes, credentials)
    from etl_lib.training.jobs.launchers.vertex import VertexLauncher

    return VertexLauncher(settings.vertex, credentials)
