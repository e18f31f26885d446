"""Holds the network of the models that format 1 stored. No other module knows that design."""

import keras
from keras import layers, ops

from etl_lib.training.model.ctc import Tensor
from etl_lib.training.model.network import Network, zeroed
from etl_lib.training.model.presets import Architecture


def is_dilated(architecture: Architecture) -> bool:
    """Tell whether this is such a model's architecture, which states no `expansion`."""
    return not architecture.expansion


class _DilatedBlock(keras.Layer):
    def __init__(self, architecture: Architecture, dilation: int, name: str) -> None:
        super().__init__(name=name)
        self.norm = layers.LayerNormalization(name="norm")
        self.conv = layers.Conv1D(
            architecture.channels, architecture.kernel, padding="same", dilation_rate=dilation, name="conv"
        )
        self.dropout = layers.Dropout(architecture.dropout)
        self.context = layers.Dense(architecture.channels, use_bias=False, name="context")
        self.sublayers = self.norm, self.conv, self.context

    def call(self, hidden: Tensor, real: Tensor, training: bool = False) -> Tensor:
        normal = zeroed(self.norm(hidden), real)
        # Each frame also sees the utterance's mean, which tells of its speaker and channel. In float32, as a long sum.
        frames = ops.maximum(ops.sum(ops.cast(real, "float32"), axis=1, keepdims=True), 1.0)
        mean = ops.sum(ops.cast(normal, "float32"), axis=1, keepdims=True) / frames
        return hidden + self.dropout(ops.relu(self.conv(normal) + self.context(mean)), training=training)


class DilatedNetwork(Network):
    def _make_layers(self, architecture: Architecture) -> None:
        self.stem = layers.Conv1D(architecture.channels, 2 * self.stride + 1, self.stride, name="stem")
        self.blocks = [
            _DilatedBlock(architecture, dilation, f"block{number}")
            for number, dilation in enumerate(architecture.dilations)
        ]
        self.norm = layers.LayerNormalization(name="norm")
        self.logits = layers.Dense(self.tokens, dtype="float32", name="logits")

    def _stem_input(self, flat: Tensor) -> Tensor:
        """Pad by hand: with a stride, Keras's "same" shifts the windows as the padded length changes."""
        return ops.pad(flat, ((0, 0), (self.stride, self.stride), (0, 0)))
