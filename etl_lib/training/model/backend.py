"""Hides how Keras's TensorFlow and JAX backends differ in finding devices, sharing work, and feeding `fit`."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from etl_lib.errors import UsageError
from etl_lib.progress import muted

_BACKENDS = ("tensorflow", "jax")
_STEPS_TO_REPAY_XLA = 120  # compiling one shape takes about as long as this many steps save
_BFLOAT16_SINCE = 8  # the compute capability of the first GPUs that have it


def is_installed() -> bool:
    return bool(find_spec("keras")) and any(map(find_spec, _BACKENDS))


def load_keras() -> None:
    """Import Keras quietly, on the backend that KERAS_BACKEND names or else the first that is installed."""
    if not is_installed():
        raise UsageError("The built-in model needs Keras, and TensorFlow or JAX. Install the `train` extra.")
    installed = [name for name in _BACKENDS if find_spec(name)]
    if (name := os.environ.setdefault("KERAS_BACKEND", installed[0])) not in installed:
        raise UsageError(f"KERAS_BACKEND is {name}. Set it to {' or '.join(installed)}, or unset it.")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with muted():
        import keras  # noqa: F401
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="keras")


def _is_jax() -> bool:
    import keras

    return keras.backend.backend() == "jax"


def list_devices(kind: str) -> list[str]:
    """Return the names of the devices of a kind, "gpu" or "cpu"."""
    import keras

    try:
        with muted():
            return keras.distribution.list_devices(kind)
    except RuntimeError:  # JAX's way to say that there is none
        return []


def choose_devices(gpus: int | None) -> list[str]:
    """Choose the GPUs asked for or, with None, all there are. Without any, the CPU."""
    found = list_devices("gpu")
    if gpus and len(found) < gpus:
        raise UsageError(
            f"train.gpus is {gpus}, but {'JAX' if _is_jax() else 'TensorFlow'} finds {len(found)}. Check the NVIDIA "
            "driver and that the backend is installed with CUDA, or set train.gpus=0 to train on the CPU."
        )
    return found[:gpus] or list_devices("cpu")[:1]


def best_precision(devices: Sequence[str]) -> str:
    if not devices[0].startswith("gpu"):
        return "float32"
    if _is_jax():
        import jax

        capability = float(jax.devices("gpu")[0].compute_capability)
    else:
        import tensorflow as tf

        gpu = tf.config.list_physical_devices("GPU")[0]
        capability = tf.config.experimental.get_device_details(gpu).get("compute_capability", (0,))[0]
    return "mixed_bfloat16" if capability >= _BFLOAT16_SINCE else "mixed_float16"


@contextmanager
def spread_over(devices: Sequence[str]) -> Iterator[None]:
    """Models made and trained inside give each device an equal share of every batch's rows."""
    import keras

    if len(devices) == 1:  # the backend's default device
        yield
    elif _is_jax():
        with keras.distribution.DataParallel(devices=list(devices), auto_shard_dataset=False).scope():
            yield
    else:
        import tensorflow as tf

        with tf.distribute.MirroredStrategy(devices).scope():
            yield


def wants_xla(steps_a_shape: float) -> bool | str:
    """Choose Keras's `jit_compile`.

    By itself Keras never compiles TensorFlow on a CPU, where it can halve a step's time.
    """
    if _is_jax():
        return "auto"
    import tensorflow as tf

    return not tf.distribute.has_strategy() and steps_a_shape >= _STEPS_TO_REPAY_XLA


def feed(steps: Callable[[], Iterator[Any]], frame_shape: tuple[int, ...]) -> Any:
    """Return what `fit` takes, from a generator of ((feat, feat_len, token, token_len), weights)."""
    if _is_jax():
        return steps()
    import tensorflow as tf

    # Left to itself, Keras would take the first two batches' sizes for those of all.
    lengths = tf.TensorSpec([None], tf.int32)
    inputs = (tf.TensorSpec([None, None, *frame_shape]), lengths, tf.TensorSpec([None, None], tf.int32), lengths)
    dataset = tf.data.Dataset.from_generator(steps, output_signature=(inputs, tf.TensorSpec([None]))).prefetch(1)
    options = tf.data.Options()
    options.autotune.enabled = False  # its thread sleeps for up to a minute, and the end of each `fit` waits for it
    return dataset.with_options(options)
