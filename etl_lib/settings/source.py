"""`source.*`: how one partition's corpus is read."""

import codecs
import difflib
import io
from functools import cache
from typing import Any, Literal

from pydantic import Field, field_validator

from etl_lib.settings.base import Names, Section
from etl_lib.settings.expressions import check_expressions

# Each is a module of etl_lib.sources.layouts. A file that fits two belongs to the earlier one.
LAYOUTS = (
    "librispeech",
    "commonvoice",
    "ljspeech",
    "kaldi",
    "webdataset",
    "nemo",
    "lhotse",
    "tuda",
    "sidecar",
    "table",
)
AUDIO_LAYOUT = "audio"  # such a module too, but never guessed: any corpus whose lists were lost would fit it
CHANNEL_NAMES = {"a": "0", "l": "0", "left": "0", "b": "1", "r": "1", "right": "1", "average": "-1"}
# Codecs of Python's that no editor saves in. They fail on ordinary text, or give what is not text.
_NOT_FOR_FILES = {"idna", "punycode", "undefined", "unicode-escape", "raw-unicode-escape", "utf-7"}


class SourceSettings(Section):
    layout: str = "auto"
    """Name the corpus's [layout](sources.md#layouts), if it is not recognised by itself."""

    encoding: str = "utf-8"
    """Manifests and transcripts are in this encoding. Give its name in Python, such as `cp1252` or `utf-16`."""

    archives: Literal["auto", "read", "ignore"] = "auto"
    """[Archives](sources.md#archives) in a folder are opened unless loose audio lies beside them. `read` opens them
    even then, and `ignore` opens none.
    """

    lists: Names = ()
    """Read only these lists, or the lists in these folders. Give patterns within the source: `train.csv,extra/*.txt`.
    """

    tiers: Names = ()
    """Read these [tiers](timed.md#praat-and-elan) of TextGrids and ELAN files. Give patterns: `Ana,tx@*`."""

    audio_root: str | None = None
    """Look for the audio in this folder. It may be absolute, or relative to the source or to one of its parents."""

    channel: int | None = Field(None, ge=0, lt=1024)
    """Take this channel where a row states none: a number from 0, `left` or `right`. By default all are mixed."""

    splits: Literal["own", "ignore"] = "own"
    """With `own`, the corpus's [own splits](sources.md#splits) are kept. With `ignore`, `split.by` decides for all."""

    speaker_pattern: str | None = None
    """This regular expression finds [the speaker](sources.md#speakers) in the path or the id. `none` says that neither
    has one.
    """

    cut_to_duration: bool = False
    """Read only as much of a file as its row's duration says, as [NeMo](sources.md#nemo) does."""

    cut_seconds: float | None = Field(None, ge=1, le=3600)
    """[Cut](recordings.md) longer recordings and segments into utterances of at most this length, from 1 to 3,600."""

    retime: bool = False
    """Take the times of segments as hints, and [move each](recordings.md#subtitles-that-are-off) to where its text is
    spoken.
    """

    id_column: str | None = None
    """Name the column of ids. With `none`, each utterance is named after its audio file."""

    audio_column: str | None = None
    """Name the column that has the audio."""

    text_column: str | None = None
    """Name the column of transcripts."""

    speaker_column: str | None = None
    """Name the column of speakers."""

    split_column: str | None = None
    """Name the column that gives each row's split."""

    start_column: str | None = None
    """Name the column of segments' start times."""

    end_column: str | None = None
    """Name the column of segments' end times."""

    duration_column: str | None = None
    """Name the column of segments' durations."""

    channel_column: str | None = None
    """Name the column that gives each row's channel."""

    keep_columns: Literal["all"] | Names = "all"
    """Choose which of the source's [other columns](sources.md#your-own-columns) to keep: `all`, `none` or a list."""

    times_per_second: float | None = Field(None, ge=1e-3, le=1e9)
    """Give the unit of a table's times: 1000 for milliseconds, or the sample rate for samples."""

    ready: str | None = None
    """In Airflow, a run waits until this marker file, such as `_SUCCESS`, lies in the source."""

    ready_timeout_hours: float = Field(6, gt=0)
    """The run fails if the marker has not come after this long. It holds no worker while it waits."""

    lookback_days: int = Field(3, ge=0, le=366)
    """In Airflow, a scheduled run checks this many earlier dates for data that came late."""

    @property
    def needs_text(self) -> bool:
        """Tell whether a row with no transcript is a fault of the source."""
        return self.layout != AUDIO_LAYOUT

    @property
    def cuts(self) -> bool:
        """Tell whether recordings are cut, or their segments moved."""
        return bool(self.cut_seconds or self.retime)

    @field_validator("layout")
    @classmethod
    def _is_a_layout(cls, layout: str) -> str:
        names = ("auto", *LAYOUTS, AUDIO_LAYOUT)
        if (name := "".join(filter(str.isalnum, layout.lower()))) not in names:
            nearest = difflib.get_close_matches(name, names, n=1, cutoff=0)[0]
            raise ValueError(f"did you mean {nearest}? The layouts are {', '.join(names)}")
        return name

    @field_validator("keep_columns", mode="before")
    @classmethod
    def _is_all_none_or_names(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and all(isinstance(name, str | int) for name in value):
            return value
        if not isinstance(value, str | bool | None):
            raise ValueError("give all, none, or a list of column names")
        word = "all" if value is None else str(value).strip().lower()
        return "all" if word in ("all", "true", "null", "~") else () if word in ("none", "false") else value

    @field_validator("channel", mode="before")
    @classmethod
    def _may_be_named(cls, channel: Any) -> Any:
        return CHANNEL_NAMES.get(channel.strip().lower(), channel) if isinstance(channel, str) else channel

    @field_validator("speaker_pattern")
    @classmethod
    def _is_an_expression(cls, pattern: str | None) -> str | None:
        check_expressions([pattern] if pattern else [])
        return pattern or None

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, encoding: str) -> str:
        if not is_for_files(encoding):
            raise ValueError("give an encoding such as utf-8, utf-16, cp1252 or gb18030")
        return encoding


@cache
def is_for_files(encoding: str) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
        return codecs.lookup(encoding).name not in _NOT_FOR_FILES
    except (LookupError, ValueError):
        return False
