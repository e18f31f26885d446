"""Defines the built-in network, of separable convolutional blocks, and the loss that it is trained on.

Padding never changes an utterance's output: it is zeroed before every convolution and mean, and each frame is
normalised by itself, never by its batch. For the same reason several devices compute what one would.
"""

import math

import keras
import numpy as np
from keras import layers, ops

from etl_lib.errors import DataError
from etl_lib.training.model.ctc import Tensor, ctc_loss
from etl_lib.training.model.models import Arrays, Design
from etl_lib.training.model.presets import Architecture

_MIDDLE_SHARE = 0.3  # of the loss


def output_lengths(frames: Tensor, stride: int) -> Tensor:
    return (frames + stride - 1) // stride


def _mask(values: Tensor, lengths: Tensor) -> Tensor:
    return (ops.arange(ops.shape(values)[1])[None, :] < lengths[:, None])[:, :, None]


def zeroed(values: Tensor, real: Tensor) -> Tensor:
    return values * ops.cast(real, values.dtype)


def _window(values: Tensor, before: int, size: int, stride: int = 1) -> list[Tensor]:
    """Return, for each place in a sliding window, the frames that stand there.

    Products of these are a convolution, and on a CPU XLA compiles them to several times quicker code.
    """
    padded = ops.pad(values, ((0, 0), (before, size - 1 - before), (0, 0)))
    return [padded[:, place : (place + 1 - size) or None : stride] for place in range(size)]


def _product(values: Tensor, matrix: Tensor) -> Tensor:
    """Multiply all rows' frames by the matrix at once."""
    flat = ops.reshape(values, (-1, matrix.shape[0])) @ matrix
    return ops.reshape(flat, (ops.shape(values)[0], ops.shape(values)[1], matrix.shape[1]))


class _Norm(keras.Layer):
    def __init__(self, channels: int, name: str) -> None:
        super().__init__(name=name)
        self.gamma = self.add_weight((channels,), "ones", name="gamma")

    def call(self, hidden: Tensor) -> Tensor:
        power = ops.mean(ops.square(ops.cast(hidden, "float32")), axis=-1, keepdims=True)
        return hidden * ops.cast(ops.rsqrt(power + 1e-5), hidden.dtype) * self.gamma


class _Linear(keras.Layer):
    def __init__(self, inputs: int, *outputs: int, name: str, dtype: str | None = None) -> None:
        super().__init__(name=name, dtype=dtype)
        spread = keras.initializers.RandomNormal(stddev=inputs**-0.5)
        self.kernel = self.add_weight((inputs, *outputs), spread, name="kernel")
        self.bias = self.add_weight(outputs, "zeros", name="bias")

    def call(self, hidden: Tensor) -> Tensor:
        return _product(hidden, ops.reshape(self.kernel, (self.kernel.shape[0], -1))) + ops.reshape(self.bias, (-1,))


class _Taps(keras.Layer):
    """Convolves each channel by itself."""

    def __init__(self, size: int, channels: int, name: str) -> None:
        super().__init__(name=name)
        self.taps = self.add_weight((size, channels), keras.initializers.RandomNormal(stddev=size**-0.5), name="taps")

    def call(self, hidden: Tensor) -> Tensor:
        size = self.taps.shape[0]
        return sum(frames * self.taps[place] for place, frames in enumerate(_window(hidden, size // 2, size)))


class _SeparableBlock(keras.Layer):
    def __init__(self, architecture: Architecture, name: str) -> None:
        super().__init__(name=name)
        channels, inner = architecture.channels, architecture.channels * architecture.expansion
        self.norm, self.conv = _Norm(channels, "norm"), _Taps(architecture.kernel, channels, "conv")
        self.up, self.down = _Linear(channels, inner, name="up"), _Linear(inner, channels, name="down")
        self.dropout = layers.Dropout(architecture.dropout)
        self.sublayers = self.norm, self.conv, self.up, self.down

    def call(self, hidden: Tensor, real: Tensor, training: bool = False) -> Tensor:
        mixed = self.conv(zeroed(self.norm(hidden), real))
        return hidden + self.dropout(self.down(ops.relu(self.up(mixed))), training=training)


class Network(keras.Model):
    """Maps (features `[rows, frames, D, C]`, their lengths) to float32 logits `[rows, frames / stride, tokens]`."""

    def __init__(self, design: Design) -> None:
        super().__init__(name="network", dtype="float32")
        architecture, shape = design.architecture, design.features.frame_shape
        self.stride, self.hop = design.stride, design.stride * architecture.fold
        self.width, self.tokens = math.prod(shape), len(design.tokenizer.vocabulary)
        self.mean = self.add_weight(shape, "zeros", trainable=False, name="mean")
        self.scale = self.add_weight(shape, "ones", trainable=False, name="scale")
        self._make_layers(architecture)
        self((keras.KerasTensor((1, 8, *shape)), keras.KerasTensor((1,), "int32")))

    def _make_layers(self, architecture: Architecture) -> None:
        channels = architecture.channels
        self.stem: keras.Layer = _Linear(2 * self.hop * self.width, channels, name="stem")
        self.blocks: list[keras.Layer] = [
            _SeparableBlock(architecture, f"block{number}") for number in range(len(architecture.dilations))
        ]
        self.norm: keras.Layer = _Norm(channels, "norm")
        self.logits: keras.Layer = _Linear(channels, architecture.fold, self.tokens, dtype="float32", name="logits")

    def _stem_input(self, flat: Tensor) -> Tensor:
        return ops.concatenate(_window(flat, self.hop // 2, 2 * self.hop, self.hop), axis=-1)

    def call(self, inputs: tuple[Tensor, Tensor], training: bool = False) -> Tensor:
        """In training there are twice the rows: the middle block's own logits follow."""
        feat, frames = inputs
        flat = ops.reshape((feat - self.mean) * self.scale, (ops.shape(feat)[0], -1, self.width))
        flat = zeroed(flat, _mask(flat, frames))
        hidden = self.stem(self._stem_input(flat))
        real, stages = _mask(hidden, output_lengths(frames, self.hop)), [hidden]
        for block in self.blocks:
            stages.append(block(stages[-1], real, training=training))
        last = ops.concatenate([stages[-1], stages[len(stages) // 2]]) if training else stages[-1]
        logits = ops.reshape(self.logits(self.norm(last)), (ops.shape(last)[0], -1, self.tokens))
        return logits[:, : output_lengths(ops.shape(feat)[1], self.stride)]

    def named_weights(self) -> dict[str, keras.Variable]:
        """Return the weights under the names that models store, which no release of Keras can change."""
        named = {"mean": self.mean, "scale": self.scale}
        own: dict[str, keras.Layer] = {"stem": self.stem, "norm": self.norm, "logits": self.logits}
        for block in self.blocks:
            own |= {f"{block.name}.{layer.name}": layer for layer in block.sublayers}
        return named | {f"{name}.{weight.name}": weight for name, layer in own.items() for weight in layer.weights}

    def arrays(self) -> Arrays:
        return {name: np.array(weight.numpy()) for name, weight in self.named_weights().items()}

    def assign(self, arrays: Arrays) -> None:
        for name, variable in self.named_weights().items():
            if name not in arrays or arrays[name].shape != tuple(variable.shape):
                raise DataError(
                    f"The model's weights do not fit its model.json: {name} is missing or has another shape."
                )
            variable.assign(arrays[name])


def make_network(design: Design) -> Network:
    """Make the network of a new model or of a stored one, with fresh weights."""
    from etl_lib.training.model.dilated import DilatedNetwork, is_dilated  # which imports this module

    return DilatedNetwork(design) if is_dilated(design.architecture) else Network(design)


class Objective(keras.Model):
    """Computes each row's CTC loss.

    Its target is each row's weight, so that `fit` averages it rightly over any devices.
    """

    def __init__(self, network: Network, optimizer: keras.Optimizer, xla: bool | str = "auto") -> None:
        super().__init__(dtype="float32")
        self.network = network
        self.built = True
        self.compile(optimizer, loss=lambda weights, losses: weights[:, None] * losses[:, None], jit_compile=xla)
        self.optimizer.build(self.trainable_variables)

    def call(self, inputs: tuple[Tensor, Tensor, Tensor, Tensor], training: bool = False) -> Tensor:
        # To build a model for several devices, Keras passes the mean of their batches, in which integers are floats.
        feat, frames, tokens, token_lengths = inputs[0], *(ops.cast(tensor, "int32") for tensor in inputs[1:])
        logits = self.network((feat, frames), training=training)
        labels = output_lengths(frames, self.network.stride), tokens, token_lengths
        if not training:
            return ctc_loss(logits, *labels)
        # Asking the middle block for the text too teaches the early blocks directly, and lessens overfitting.
        last, middle = ops.split(ctc_loss(logits, *(ops.concatenate([label, label]) for label in labels)), 2)
        return (1 - _MIDDLE_SHARE) * last + _MIDDLE_SHARE * middle
