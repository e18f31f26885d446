"""`functions.*` and `rules.*`: the user's own computed columns, and the filters that judge rows."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, field_validator

from etl_lib.schema.findings import FAILURES, WARNINGS
from etl_lib.schema.rejects import Reason
from etl_lib.settings.base import Names, Section, Share

SIGNALS = ("audio", "features")  # the inputs that are arrays, and not cells of the table

Named = TypeVar("Named")


class FunctionSettings(Section):
    """A dataset never stores these, since they name code."""

    call: str | None
    """Name the code, as `file.py:name` relative to the settings file, or as `module:name`. An empty value removes the
    function and its columns from the dataset.
    """

    inputs: Names = ("audio",)
    """List what it reads: `audio`, `features`, or [columns](filters.md#the-table), those of other functions included.
    It cannot read `tokens` or `findings`, which are computed later.
    """

    options: dict[str, JsonValue] = Field({})
    """Give keyword arguments for the function, or for the class's constructor."""

    revision: str | None = None
    """Every row is computed again when this changes. By default it is a hash of the module's source. Set it to edit the
    file without redoing the rows, or to redo them after a change elsewhere.
    """

    where: str | None = None
    """Compute only the rows that pass this [filter](filters.md). The others are null."""

    batch_size: int | None = Field(None, ge=1, le=100_000)
    """One call gets this many rows. The default is 32, or 1,000 if it reads neither audio nor features."""

    queue: str | None = None
    """Airflow runs the function on this queue, such as that of a worker with a GPU."""

    pool: str | None = None
    """Airflow runs the function in this pool."""

    @field_validator("call")
    @classmethod
    def _names_a_function(cls, call: str | None) -> str | None:
        if call is None:
            return None
        place, _, name = call.rpartition(":")
        is_module = all(word.isidentifier() for word in place.split("."))
        if not (name.isidentifier() and (is_module or place.endswith(".py"))):
            raise ValueError("write module:name or file.py:name, such as measures.py:level")
        return f"{os.path.abspath(os.path.expanduser(place))}:{name}" if place.endswith(".py") else call

    @property
    def rows_at_once(self) -> int:
        return self.batch_size or (32 if set(SIGNALS) & set(self.inputs) else 1000)


class RuleSettings(Section):
    where: str
    """The rule matches the rows that pass this [filter](filters.md). An empty value removes the rule."""

    action: Literal["reject", "warn"] = "reject"
    """With `reject`, those rows are rejected, with NAME as the reason. With `warn` they stay, under the warning NAME.
    """

    max_share: Share | None = None
    """The build stops if the rule matches more than this share of a partition."""


def in_running_order(functions: Mapping[str, FunctionSettings]) -> list[str]:
    """Name the functions to call, as they are listed. Those that read nothing but the sound come first."""
    called = {name: function for name, function in functions.items() if function.call}
    return sorted(called, key=lambda name: bool(called[name].where or set(called[name].inputs) - set(SIGNALS)))


def _with_free_names(named: dict[str, Named]) -> dict[str, Named]:
    """A name stands in SQL, in task ids, and beside the product's own checks and reasons."""
    taken = {*Reason, *WARNINGS, *FAILURES, "drift", "source", "annotation"}
    for name in named:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,49}", name):
            raise ValueError(f"{name!r} cannot be a name. Use a letter and then up to 49 letters, digits, _ or -")
        if name in taken:
            raise ValueError(f"{name} is the name of one of speech-etl's own checks or reasons. Choose another")
    return named


def _without_emptied(rules: Any) -> Any:
    """An empty `where` takes a rule away."""
    if not isinstance(rules, dict):
        return rules
    return {name: rule for name, rule in rules.items() if not isinstance(rule, dict) or rule.get("where", "?")}


Functions = Annotated[dict[str, FunctionSettings], AfterValidator(_with_free_names), Field(max_length=50)]
Rules = Annotated[
    dict[str, RuleSettings], BeforeValidator(_without_emptied), AfterValidator(_with_free_names), Field(max_length=30)
]
