"""`text.patterns`, `text.redact` and `text.replace`: the user's rules, within limits on their time and their growth."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import regex

from etl_lib.errors import UsageError
from etl_lib.unicode_forms import normalized

# All patterns together may take this long for one transcript, and on average this long for each and for each character.
MAX_SECONDS, SECONDS_A_TRANSCRIPT, SECONDS_A_CHARACTER = 2.0, 2e-3, 5e-5
MAX_GROWTH, FREE_CHARACTERS = 10, 1000


def rewriter(rules: Sequence[tuple[str, str]], setting: str = "text.patterns") -> Callable[[str], str]:
    """Return the function that applies the rules in order.

    It keeps count of their time, so one thread should use it.
    """
    compiled = [(regex.compile(pattern), _expander(replacement)) for pattern, replacement in rules]
    allowance = MAX_SECONDS

    def rewrite(typed: str) -> str:
        nonlocal allowance
        allowance = min(allowance + SECONDS_A_TRANSCRIPT + SECONDS_A_CHARACTER * len(typed), MAX_SECONDS)
        text, times = normalized("NFC", typed), [time.thread_time()]
        for pattern, expand in compiled:
            try:
                bounded = _bounded(expand, text, typed, setting, pattern.pattern)
                text = pattern.sub(bounded, text, timeout=MAX_SECONDS)
            except (TimeoutError, MemoryError):
                raise _too_slow(setting, pattern.pattern, typed) from None
            times.append(time.thread_time())
            if times[-1] - times[0] > allowance:
                slowest = max(range(len(times) - 1), key=lambda number: times[number + 1] - times[number])
                raise _too_slow(setting, rules[slowest][0], typed)
        allowance -= times[-1] - times[0]
        return text

    return rewrite


def redactor(rules: Sequence[tuple[str, str]]) -> Callable[[str], str]:
    """Return the function that applies the rules of `text.redact`, whatever the case."""
    return rewriter([(f"(?i){pattern}", new) for pattern, new in rules], "text.redact") if rules else str


def replacer(rules: Mapping[str, str]) -> Callable[[str], str]:
    """Return the function that applies literal rules in one pass, longest first."""
    pattern = re.compile("|".join(map(re.escape, sorted(rules, key=len, reverse=True))))

    def replace(text: str) -> str:
        bounded = _bounded(lambda match: rules[match[0]], text, text, "text.replace", None)
        return normalized("NFC", pattern.sub(bounded, text))

    return replace


def _expander(replacement: str) -> Callable[[Any], str]:
    return (lambda match: match.expand(replacement)) if "\\" in replacement else lambda _: replacement


def _bounded(
    expand: Callable[[Any], str], text: str, typed: str, setting: str, pattern: str | None
) -> Callable[[Any], str]:
    """Wrap `expand` for the matches in `text`, so that it stops as soon as the result is too long, before that fills
    the memory.
    """
    room = FREE_CHARACTERS + MAX_GROWTH * len(typed) - len(text)

    def bounded(match: Any) -> str:
        nonlocal room
        if (room := room + len(match[0]) - len(new := expand(match))) < 0:
            raise UsageError(
                f"{setting}: the rule for '{pattern or match[0]:.200}' makes the transcript {typed!r:.80} more than "
                f"{MAX_GROWTH} times as long. Check what it matches, and what it puts there."
            )
        return new

    return bounded


def _too_slow(setting: str, pattern: str, typed: str) -> UsageError:
    return UsageError(
        f"{setting}: '{pattern:.200}' takes too long, as on the transcript {typed!r:.80}. The limit is "
        f"{MAX_SECONDS:g} s for one transcript, and about {1000 * SECONDS_A_TRANSCRIPT:g} ms on average. Write it "
        "without a repeat inside a repeat, such as (a+)+ or (a|aa)*."
    )
