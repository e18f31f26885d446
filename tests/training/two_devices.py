"""Run as a program, since a backend's devices are fixed when it starts: one step on one logical CPU, and on two.

Plain gradient descent at a rate of 1 moves each weight by exactly its gradient.
"""

import os
import sys
from dataclasses import replace

import numpy as np

from etl_lib.training.model import backend

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
backend.load_keras()
if os.environ["KERAS_BACKEND"] == "tensorflow":
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


def main(dataset, folder):
    import keras

    from etl_lib.catalog.history import open_version
    from etl_lib.settings import TrainSettings
    from etl_lib.storage import open_store
    from etl_lib.training.model import trainer
    from etl_lib.training.model.inputs import weighted
    from etl_lib.training.model.network import Network, Objective
    from etl_lib.training.model.presets import PRESETS
    from tests.training.test_network import DESIGN, make_batch

    # The second device gets one short row and a filler row, so a mean of the two devices' means would differ.
    batch, start, results = make_batch([40, 33, 9, 0], [7, 5, 1, 0]), Network(DESIGN).arrays(), {}
    devices = backend.list_devices("cpu")
    for count in (1, 2):
        with backend.spread_over(devices[:count]):
            network = Network(DESIGN)
            network.assign(start)
            steps = backend.feed(lambda: (step for step in [weighted(batch)]), DESIGN.features.frame_shape)
            objective = Objective(network, keras.optimizers.SGD(1.0))
            history = objective.fit(steps, shuffle=False, verbose=0).history
            value = network.logits.kernel.value
            results[f"devices{count}"] = len(
                value.devices() if hasattr(value, "devices") else getattr(value, "values", "1")
            )
            results[f"loss{count}"] = history["loss"][0]
            results[f"gradient{count}"] = np.concatenate([(start[k] - v).ravel() for k, v in network.arrays().items()])
    np.savez(f"{folder}/steps.npz", **results)

    # TensorFlow's collectives fail under a second strategy in one process, so the job is given the first again.
    backend.choose_devices = lambda gpus: devices
    if keras.backend.backend() == "tensorflow":
        tf.distribute.MirroredStrategy = lambda devices: objective.distribute_strategy
    PRESETS["small"] = replace(PRESETS["small"], architecture=DESIGN.architecture)
    store = open_store(dataset)
    trainer.train_model(store, open_version(store), open_store(folder), TrainSettings(epochs=2, checkpoint_steps=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
