"""The check that a user's regular expressions pass before any of them is compiled.

The `regex` package writes out the required part of each repeat as it compiles, and no timeout covers that. So both
((a{1000}){1000}){1000} and thirty nested (...)+ would fill the memory and crash the process.
"""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

MAX_PATTERN_LENGTH = 1000
MAX_COPIES = 100_000  # of characters, sets and groups, in all the expressions of one setting
_FOLDED_SET = 100  # with full case folding, a set becomes up to about this many alternatives
_PARSER = "regex._regex_core"  # it is private, but nothing else knows what is a repeat in every mode


def check_expressions(patterns: Iterable[str]) -> None:
    """Refuse expressions that are invalid or too large. Raises ValueError, as a validator should."""
    import regex  # the DAG's file reads settings, and must be quick to parse

    copies = 0
    for pattern in patterns:
        if not 0 < len(pattern) <= MAX_PATTERN_LENGTH:
            raise ValueError(f"a pattern has 1 to {MAX_PATTERN_LENGTH:,} characters")
        try:
            if (copies := copies + _copies(_parsed(pattern), 1)) <= MAX_COPIES:
                regex.compile(pattern)
        except Exception as error:  # besides its own, regex raises many built-in kinds
            raise ValueError(f"'{pattern:.80}' is not a regular expression. Its syntax is not valid: {error}") from None
        if copies > MAX_COPIES:
            raise ValueError(
                f"with '{pattern:.80}', the repeats multiply to more than {MAX_COPIES:,} characters. "
                "Use smaller counts, and no repeat inside a repeat"
            )


def _parsed(pattern: str) -> Any:
    """Return the tree of nodes that `regex.compile` would start from."""
    core: Any = import_module(_PARSER)
    flags = 0
    while True:
        source = core.Source(pattern)
        info = core.Info(flags, source.char_type)
        info.guess_encoding, source.ignore_space = core.UNICODE, bool(flags & core.VERBOSE)
        try:
            return core._parse_pattern(source, info)
        except core._UnscopedFlagSet:  # a flag that holds for the whole pattern, so the parser starts again
            flags = info.global_flags


def _copies(node: Any, times: int) -> int:
    """Count the nodes that compiling adds for this one and those below it, if the result has it `times` times."""
    core: Any = import_module(_PARSER)
    if isinstance(node, list | tuple):
        return sum(_copies(child, times) for child in node)
    if not isinstance(node, core.RegexBase):
        return 0
    is_folded_set = isinstance(node, core.SetBase | core.Range) and node.case_flags & core.FULLCASE
    children = [value for name, value in vars(node).items() if not name.startswith("_")]
    own = 0 if isinstance(node, core.Sequence) else _FOLDED_SET if is_folded_set else 1
    return own * (times - 1) + _copies(children, times * (getattr(node, "min_count", 0) + 1))
