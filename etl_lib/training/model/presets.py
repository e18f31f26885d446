"""Defines the two sizes of the built-in model, and how long each trains. Nothing here needs Keras."""

from dataclasses import dataclass

from pydantic import BaseModel, Field

from etl_lib.settings import TrainSettings

_HOP_MS = 40  # between the frames inside the network
_MOST_STEPS, _MOST_BATCH_FRAMES = 20_000, 20_000
_FRAMES_A_SHAPE = 3_000_000  # XLA compiles once for each shape of batch, which only so many frames repay


class Architecture(BaseModel, frozen=True):
    channels: int = Field(ge=1, le=4096)
    kernel: int = Field(ge=1, le=63)
    dilations: tuple[int, ...] = Field(max_length=128)  # one for each block
    dropout: float = Field(ge=0, lt=1)
    expansion: int = Field(0, ge=0, le=16)  # a separable block's inner width, in `channels`
    fold: int = Field(1, ge=1, le=16)  # how many outputs each frame inside the network gives

    def at(self, output_ms: float) -> "Architecture":
        """Return the architecture for outputs that lie so far apart."""
        fold = min(max(round(_HOP_MS / output_ms), 1), 16)
        return self.model_copy(update={"fold": fold})


@dataclass(frozen=True)
class Augmentation:
    stretch: float  # the most by which an utterance gets longer or shorter, as a share
    time_masks: float  # for each 100 frames
    time_mask_frames: int  # at most
    band_masks: int
    band_mask_share: float  # of the coefficients, at most
    jitter: float  # the spread of each coefficient's random gain, offset and noise, as a share of its own
    leak: float  # the spread of what each coefficient takes from its neighbours
    babble: float  # the most of another utterance that is added, as a share


@dataclass(frozen=True)
class Preset:
    architecture: Architecture
    augmentation: Augmentation
    learning_rate: float
    weight_decay: float
    batch_frames: int  # at least
    frames_a_word: int  # to see in a whole run, for each distinct word
    most_frames: int
    epochs: tuple[int, int]  # the fewest and the most

    def frames_for(self, words: int) -> int:
        """Return how many frames to train on, by the number of distinct words: ten digits are soon learnt, and English
        is not.
        """
        return min(self.frames_a_word * words, self.most_frames)

    def epochs_for(self, frames: int, words: int) -> int:
        fewest, most = self.epochs
        return min(max(round(self.frames_for(words) / frames), fewest), most)

    def batch_for(self, frames_to_see: int) -> int:
        """Choose a batch's frames.

        A long run takes larger steps and not more of them: the noise of small batches would hold it back.
        """
        return max(self.batch_frames, min(frames_to_see // _MOST_STEPS, _MOST_BATCH_FRAMES))

    @staticmethod
    def shapes_for(frames_to_see: int) -> int:
        return min(2 + frames_to_see // _FRAMES_A_SHAPE, 8)


PRESETS = {
    "small": Preset(
        Architecture(channels=96, kernel=7, dilations=(1,) * 8, dropout=0.1, expansion=2),
        Augmentation(
            stretch=0.2,
            time_masks=1.5,
            time_mask_frames=4,
            band_masks=1,
            band_mask_share=0.2,
            jitter=0.15,
            leak=0.15,
            babble=0.3,
        ),
        learning_rate=5e-3,
        weight_decay=0.1,
        batch_frames=1500,
        frames_a_word=400_000,
        most_frames=100_000_000,
        epochs=(10, 200),
    ),
    "large": Preset(
        Architecture(channels=512, kernel=7, dilations=(1,) * 16, dropout=0.1, expansion=3),
        Augmentation(
            stretch=0.1,
            time_masks=1,
            time_mask_frames=20,
            band_masks=2,
            band_mask_share=0.2,
            jitter=0.1,
            leak=0.1,
            babble=0.2,
        ),
        learning_rate=1e-3,
        weight_decay=0.05,
        batch_frames=20_000,
        frames_a_word=4_000_000,
        most_frames=200_000_000,
        epochs=(40, 200),
    ),
}

_CHECKPOINTS, _MOST_STEPS_BETWEEN = 10, 2000


def checkpoint_steps(total: int, settings: TrainSettings) -> list[int]:
    """Return the steps after which the job is scored and saved. The last is `total`."""
    every = settings.checkpoint_steps or min(max(-(-total // _CHECKPOINTS), 100), _MOST_STEPS_BETWEEN)
    return [*range(every, total, every), total]
