"""speech-etl keeps a speech corpus ready for training.

The names in `__all__` are the public interface, and keep working from release to release. Every submodule is private.
"""

from importlib import import_module
from typing import Any

# Imported on first use, so that `import etl_lib` loads neither Numba nor TensorFlow.
_HOMES = {
    "mfcc": "etl_lib.audio.features",
    "logfbank": "etl_lib.audio.features",
    "build": "etl_lib.building.build",
    "open_dataset": "etl_lib.loader.dataset",
    "write_records": "etl_lib.toolkit.writing",
    "open_records": "etl_lib.toolkit.records",
    "Column": "etl_lib.toolkit.schema",
    "word_instances": "etl_lib.toolkit.words",
    "open_speech_records": "etl_lib.toolkit.speech_records",
    "open_csv_npy": "etl_lib.toolkit.csv_npy",
    "SpeechEtlError": "etl_lib.errors",
    "UsageError": "etl_lib.errors",
    "DataError": "etl_lib.errors",
    "StorageError": "etl_lib.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'etl_lib' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
