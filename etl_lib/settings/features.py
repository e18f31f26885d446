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
    dim: int | None = Field(None, ge=1, le=256)
    filters: int | None = Field(None, ge=1, le=256)
    sample_rate: int = Field(16000, ge=4000, le=192000)
    window: Window = "rectangular"
    window_ms: float = Field(25, ge=1, le=200)
    step_ms: float = Field(10, ge=1, le=200)
    normalize: Literal["utterance", "none"] = "utterance"
    deltas: bool = True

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
