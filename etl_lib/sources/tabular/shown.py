"""What a spreadsheet's cell shows, by its value and Excel's code for its format."""

import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

_LITERAL = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].')
_NUMBER = re.compile(r"(?P<before>[^0#?]*)(?P<whole>[0#?,]*[0#?])(?:\.(?P<fraction>[0#?]{0,30}))?(?P<after>[^0#?,]*)")
_HIDDEN = 0xF0000  # a literal's characters are moved here, into a private area, while the code is parsed
_EXACT = Context(prec=400, rounding=ROUND_HALF_UP)


def shown_cell(value: object, code: str) -> str:
    """Return a cell's text. A date is written as 2026-03-01, and a number with a point and no groups, in any format."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(Decimal(f"{value:.15g}" if isinstance(value, float) else value), code)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    return shown_time(value, code) if isinstance(value, datetime.timedelta) else str(value)


def shown_time(length: datetime.timedelta, code: str) -> str:
    """Return a time in the fields that its format shows, and in those too that it needs to stay exact."""
    code = code.lower()
    minutes, milliseconds = divmod(round(length.total_seconds() * 1000), 60_000)
    hours, minutes = divmod(minutes, 60)
    suffix = ""
    if "am/pm" in code:
        hours, suffix = (hours - 1) % 12 + 1, " PM" if hours % 24 >= 12 else " AM"
    fields = [f"{hours:0{1 + ('hh' in code)}}"] if hours or "h" in code else []
    fields.append(f"{minutes:02}")
    if milliseconds or "s" in code:
        fields.append(f"{milliseconds / 1000:06.3f}".rstrip("0").removesuffix("."))
    return ":".join(fields) + suffix


@lru_cache(maxsize=256)
def _parsed(code: str) -> re.Match[str] | None:
    def hidden(literal: re.Match[str]) -> str:
        return "".join(
            chr(_HIDDEN + ord(character))
            for character in "".join(filter(None, literal.groups()))
            if ord(character) < 2**16
        )

    return _NUMBER.fullmatch(_LITERAL.sub(hidden, code).partition(";")[0])


def _number(value: Decimal, code: str) -> str:
    if not value.is_finite() or not (parts := _parsed(code)):
        return f"{value:f}"
    value *= 100 if "%" in parts["before"] + parts["after"] else 1
    places = parts["fraction"] or ""
    whole, _, fraction = f"{_EXACT.quantize(abs(value), Decimal(10) ** -len(places)):f}".partition(".")
    fraction = fraction.rstrip("0").ljust(places.count("0"), "0")
    before, after = (
        "".join(chr(ord(character) % _HIDDEN) for character in parts[side]) for side in ("before", "after")
    )
    return f"{'-' * (value < 0)}{before}{whole.zfill(parts['whole'].count('0'))}{'.' * bool(fraction)}{fraction}{after}"
