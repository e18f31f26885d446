"""Sources with a date pattern, such as `gs://raw/drops/{date:%Y-%m-%d}`."""

import re
from datetime import date, datetime, timedelta

from etl_lib.errors import UsageError

_DATE = re.compile(r"\{date(?::([^{}]*))?\}")


def is_dated(source: str) -> bool:
    return bool(_DATE.search(source))


def parse_day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise UsageError(f"{text!r} is not a date. Write it as YYYY-MM-DD.") from None


def fill(source: str, moment: date) -> str:
    return _DATE.sub(lambda match: moment.strftime(match[1] or "%Y-%m-%d"), source)


def first_day(source: str, day: date) -> date:
    """Return the first day that gives the same path. A monthly or weekly delivery is named for that day."""
    if fill(source, datetime(day.year, day.month, day.day, 23, 59, 59)) != fill(source, day):
        raise UsageError(f"{source} changes within a day, but a date covers a whole day. Name the day's folder.")
    for days in range(min(367, day.toordinal() - 1)):
        if fill(source, day - timedelta(days + 1)) != fill(source, day):
            return day - timedelta(days)
    raise UsageError(f"{source} is the same for every date. Use a pattern such as {{date:%Y-%m-%d}}.")
