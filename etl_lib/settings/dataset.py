"""The settings that belong to a whole dataset and are stored in each version."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from etl_lib.settings.base import Section
from etl_lib.settings.checks import CheckSettings
from etl_lib.settings.exclude import Excluded, ExcludeSettings
from etl_lib.settings.features import FeatureSettings
from etl_lib.settings.functions import Rules
from etl_lib.settings.text import TextSettings


def _name_shares(value: Any) -> Any:
    if isinstance(value, str):
        value = value.replace(",", "/").split("/")
    if isinstance(value, list | tuple):
        if len(value) != 3:
            raise ValueError("give three shares, for train, dev and test, such as 90/5/5")
        return dict(zip(("train", "dev", "test"), value, strict=True))
    return value


def _as_fractions(shares: dict[str, float]) -> dict[str, float]:
    if unknown := shares.keys() - {"train", "dev", "test"}:
        raise ValueError(f"the splits are train, dev and test, not {min(unknown)}")
    if not shares.get("train"):
        raise ValueError("train needs a share above 0")
    total = sum(shares.values())
    if abs(total - 1) < 1e-9:
        total = 1  # stored fractions read back unchanged
    return {name: shares[name] / total for name in ("train", "dev", "test") if shares.get(name)}


Shares = Annotated[
    dict[str, Annotated[float, Field(ge=0, le=1e9)]],
    BeforeValidator(_name_shares),
    AfterValidator(_as_fractions),
]


class SplitSettings(Section):
    by: Literal["auto", "speaker", "recording", "utterance"] = "auto"
    """Choose what is kept together when the corpus has no splits of its own. The [split](datasets.md#splits) follows
    from a hash of the `speaker`, of the `recording`'s path within the source, or of the `utterance`'s id. `auto` takes
    the first of these that the corpus has.
    """

    shares: Shares = Field({"train": 0.9, "dev": 0.05, "test": 0.05})
    """Give the shares of train, dev and test, also written as `90/5/5`."""


class ShardSettings(Section):
    size_mb: float = Field(128, gt=0, le=2048)
    """New shards have about this size. Each worker holds up to three times as much in memory, and so does one more
    thread of `build`. On its way to a bucket, a shard of over 160 MB waits in `TMPDIR`.
    """

    audio: bool = False
    """Records also hold their [samples](loader.md#audio), as 16-bit FLAC at `features.sample_rate`. A new dataset
    with `source.layout=audio` starts with this on.
    """

    features: bool = True
    """Records hold their features. If this is off they hold [only their samples](loader.md#records-without-features),
    and the loader computes the features.
    """

    @property
    def has_audio(self) -> bool:
        """Tell whether records hold their samples. Those without features always do."""
        return self.audio or not self.features


class ReportSettings(Section):
    clips: bool = True
    """The report holds clips to play. Turn this off to leave the voices out of it."""


class DatasetSettings(Section):
    features: FeatureSettings = FeatureSettings()
    text: TextSettings = TextSettings()
    split: SplitSettings = SplitSettings()
    checks: CheckSettings = CheckSettings()
    shards: ShardSettings = ShardSettings()
    exclude: ExcludeSettings = ExcludeSettings()
    rules: Rules = Field({})
    report: ReportSettings = ReportSettings()

    @field_validator("shards")
    @classmethod
    def _flac_has_the_rate(cls, shards: ShardSettings, known: ValidationInfo) -> ShardSettings:
        rate = known.data["features"].sample_rate if "features" in known.data else 0
        if shards.has_audio and rate >= 2**16 and rate % 10:
            raise ValueError(f"audio needs a features.sample_rate under 65536 or divisible by 10, not {rate}")
        return shards

    @property
    def stored_frame_shape(self) -> tuple[int, int]:
        """Return the last two axes of the features that a record holds. They are 0 if it holds none."""
        return self.features.frame_shape if self.shards.features else (0, 0)

    def excluding(self, listed: Excluded) -> Self:
        return self.model_copy(update={"exclude": self.exclude.model_copy(update={"by_command": listed})})

    def keeping_out(self, later: Self) -> Self:
        """Return these settings, and all that a later version's exclude or redact."""
        text = self.text.model_copy(update={"redact": tuple(dict.fromkeys((*self.text.redact, *later.text.redact)))})
        return self.model_copy(update={"exclude": later.exclude.and_also(self.exclude), "text": text})

    def explicit(self) -> Self:
        """Return what a user can set, with the feature sizes spelled out, so that equal meanings compare equal."""
        analysis = self.features.analysis
        ignored = {"window": FeatureSettings().window} if analysis.kind == "kaldi_fbank" else {}
        features = self.features.model_copy(update={"dim": analysis.dim, "filters": analysis.filters} | ignored)
        exclude = self.exclude.model_copy(update={"by_command": Excluded(), "given_by": {}})
        return self.model_copy(update={"features": features, "exclude": exclude})
