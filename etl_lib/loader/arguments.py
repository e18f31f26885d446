"""Checks the numbers that a caller passes."""

from numbers import Integral
from typing import Any

from etl_lib.errors import UsageError


def check_whole(least: int, **arguments: Any) -> None:
    for name, value in arguments.items():
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise UsageError(f"{name} is {value!r}. Give a whole number of at least {least}.")
