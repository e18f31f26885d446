"""`text.patterns`: the user's regular expressions, within limits on their time and on what they make."""

import time
import unicodedata
from collections.abc import Callable, Sequence

import regex

from etl_lib.errors import UsageError

# All patterns together may take this long for one transcript, and on average this long for each and for each character.
MAX_SECONDS, SECONDS_A_TRANSCRIPT, SECONDS_A_CHARACTER = 2.0, 2e-3, 5e-5
MAX_GROWTH, FREE_CHARACTERS = 10, 1000


def rewriter(rules: Sequence[tuple[str, str]]) -> Callable[[str], str]:
    """The function that applies the rules in order. It keeps count of their time, so one thread should use it."""
    compiled = [(regex.compile(pattern), replacement) for pattern, replacement in rules]
    allowance = MAX_SECONDS

    def rewrite(typed: str) -> str:
        nonlocal allowance
        allowance = min(allowance + SECONDS_A_TRANSCRIPT + SECONDS_A_CHARACTER * len(typed), MAX_SECONDS)
        text, times = unicodedata.normalize("NFC", typed), [time.thread_time()]
        for pattern, replacement in compiled:
            try:
                text = pattern.sub(replacement, text, timeout=MAX_SECONDS)
            except (TimeoutError, MemoryError):
                raise _too_slow(pattern.pattern, typed) from None
            times.append(time.thread_time())
            if times[-1] - times[0] > allowance:
                slowest = max(range(len(times) - 1), key=lambda number: times[number + 1] - times[number])
                raise _too_slow(rules[slowest][0], typed)
            if len(text) > FREE_CHARACTERS + MAX_GROWTH * len(typed):
                raise UsageError(
                    f"text.patterns: '{pattern.pattern:.200}' makes the transcript {typed!r:.80} more than "
                    f"{MAX_GROWTH} times as long. Check whether it also matches where there is nothing."
                )
        allowance -= times[-1] - times[0]
        return text

    return rewrite


def _too_slow(pattern: str, typed: str) -> UsageError:
    return UsageError(
        f"text.patterns: '{pattern:.200}' takes too long, as on the transcript {typed!r:.80}. The limit is "
        f"{MAX_SECONDS:g} s for one transcript, and about {1000 * SECONDS_A_TRANSCRIPT:g} ms on average. Write it "
        "without a repeat inside a repeat, such as (a+)+ or (a|aa)*."
    )
