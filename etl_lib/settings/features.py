"""`features.*`: what is computed from the audio."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, model_validator

from etl_lib.settings.base import Section

Kind = Literal["mfcc", "fbank", "kaldi_fbank"]
Window = Literal["rectangular", "hamming", "hann"]


@dataclass(frozen=True)
class Analysis:
    """This holds all that the static coefficients depend on, with defaults filled in.

    Changing it means decoding again.
    """

    kind: Kind
    dim: int
    filters: int
    sample_rate: int
    window: Window | Literal["povey"]
    window_ms: float
    step_ms: float


class FeatureSettings(Section):
    kind: Kind = "mfcc"
    """Choose `mfcc`, `fbank` for log mel filter banks, or [`kaldi_fbank`](features.md#kaldis-filter-banks)."""

    dim: int | None = Field(None, ge=1, le=256)
    """A frame has this many values, up to 256. By default that is 13 for `mfcc`, 26 for `fbank` and 23 for
    `kaldi_fbank`. For filter banks it equals `features.filters`, so give either.
    """

    filters: int | None = Field(None, ge=1, le=256)
    """Give the number of mel filters. For `mfcc` the default is 26, or `features.dim` if that is larger."""

    sample_rate: int = Field(16000, ge=4000, le=192000)
    """Audio at any other rate is resampled to this one."""

    window: Window = "rectangular"
    """Choose `rectangular`, `hamming` or `hann`."""

    window_ms: float = Field(25, ge=1, le=200)
    """A frame is this many milliseconds long."""

    step_ms: float = Field(10, ge=1, le=200)
    """Frames start this many milliseconds apart."""

    normalize: Literal["utterance", "none"] = "utterance"
    """With `utterance`, each coefficient gets a mean of 0 and a variance of 1 within its utterance, before deltas are
    taken. A constant one becomes 0. `none` leaves the values as they are.
    """

    deltas: bool = True
    """Add deltas and delta-deltas, taken over two frames on each side."""

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        if self.dim and self.filters:
            if self.kind != "mfcc" and self.dim != self.filters:
                raise ValueError(
                    f"{self.kind} has one value a filter, but dim is {self.dim} and filters is {self.filters}"
                )
            if self.dim > self.filters:
                raise ValueError(f"dim is {self.dim}, but {self.filters} filters give at most {self.filters} values")
        return self

    @property
    def analysis(self) -> Analysis:
        if self.kind == "kaldi_fbank":
            dim = self.dim or self.filters or 23
            return Analysis(self.kind, dim, dim, self.sample_rate, "povey", self.window_ms, self.step_ms)
        if self.kind == "fbank":
            dim = filters = self.dim or self.filters or 26
        else:
            dim = self.dim or min(13, self.filters or 13)
            filters = self.filters or max(26, dim)
        return Analysis(self.kind, dim, filters, self.sample_rate, self.window, self.window_ms, self.step_ms)

    @property
    def frame_shape(self) -> tuple[int, int]:
        """Return the last two axes of a record's features."""
        return self.analysis.dim, 3 if self.deltas else 1
