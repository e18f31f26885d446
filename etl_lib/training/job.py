"""Runs the built-in trainer. Every launcher starts it as `python -m etl_lib.training.job`."""

import ctypes
import logging
import os
import sys

from etl_lib.catalog.history import open_version
from etl_lib.errors import SpeechEtlError
from etl_lib.settings import TrainSettings
from etl_lib.storage import open_store
from etl_lib.training.jobs import contract
from etl_lib.training.model import backend


def _keep_freed_memory() -> None:
    """Have glibc keep freed memory.

    It otherwise gives each step's large buffers back to the system, and getting them again takes a quarter of the CPU.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        trim_threshold, top_pad, most_maps = -1, -2, -4
        for option, size in ((trim_threshold, 2**30), (top_pad, 2**26), (most_maps, 0)):
            mallopt(option, size)


def main() -> int:
    _keep_freed_memory()
    log = logging.getLogger("etl_lib")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False  # TensorFlow gives the root logger a handler
    if missing := [name for name in (contract.DATASET, contract.VERSION, contract.OUTPUT) if name not in os.environ]:
        log.error("%s is not set. `speech-etl train` starts this job.", missing[0])
        return 2
    store, output = open_store(os.environ[contract.DATASET]), open_store(os.environ[contract.OUTPUT])
    settings = TrainSettings.model_validate_json(os.environ.get(contract.SETTINGS, "{}"))
    try:
        version = open_version(store, int(os.environ[contract.VERSION]))
        backend.load_keras()
        from etl_lib.training.model.trainer import train_model

        train_model(store, version, output, settings)
    except SpeechEtlError as error:
        log.error("%s", error)
        contract.write_error(output, error)
        return error.exit_status
    return 0


if __name__ == "__main__":
    sys.exit(main())
