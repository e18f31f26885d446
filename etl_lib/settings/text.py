"""`text.*`: how a transcript becomes tokens."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, field_validator

from etl_lib.settings.base import Section
from etl_lib.settings.expressions import MAX_PATTERN_LENGTH, check_expressions
from etl_lib.unicode_forms import normalized

MAX_PATTERNS = 200


class TextSettings(Section):
    tokenizer: Literal["characters", "bpe"] = "characters"
    language: str | None = None
    alphabet: str | None = None
    normalize: Literal["standard", "none"] = "standard"
    numbers: Literal["keep", "spell"] = "keep"
    remove_tags: bool = True
    patterns: tuple[tuple[str, str], ...] = Field((), max_length=MAX_PATTERNS)
    redact: tuple[tuple[str, str], ...] = Field((), max_length=MAX_PATTERNS)
    replace: dict[str, str] = Field({})
    start_end_tokens: bool = False
    bpe_size: int = Field(5000, ge=8, le=1_000_000)
    bpe_model: str | None = None
    bpe_revision: int = Field(1, ge=1)

    @field_validator("language")
    @classmethod
    def _is_a_code(cls, language: str | None) -> str | None:
        if language is not None and not re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{1,12})*", language):
            raise ValueError("give a language code, such as en, tr or zh-CN")
        return language

    @field_validator("alphabet")
    @classmethod
    def _has_no_repeats(cls, alphabet: str | None) -> str | None:
        if alphabet is None:
            return None
        alphabet = normalized("NFC", alphabet)  # as transcripts are
        if repeated := [character for character, count in Counter(alphabet).items() if count > 1]:
            raise ValueError(f"{repeated[0]!r} stands twice. Write each character once, with nothing between them")
        return alphabet

    @field_validator("replace")
    @classmethod
    def _replaces_something(cls, rules: dict[str, str]) -> dict[str, str]:
        if "" in rules:
            raise ValueError("a rule has nothing to look for")
        return rules

    @field_validator("patterns", "redact", mode="before")
    @classmethod
    def _as_pairs(cls, rules: Any) -> Any:
        """Store the rules as pairs, since their order counts. They may be typed as a mapping, or as a list of those."""
        pairs: list[Any] = []
        for rule in rules if isinstance(rules, list | tuple) else [rules] if rules else ():
            if not isinstance(rule, Mapping) and not (isinstance(rule, list | tuple) and len(rule) == 2):
                raise ValueError("give each pattern with its replacement, such as {'_\\d': ''}")
            pairs += rule.items() if isinstance(rule, Mapping) else [rule]
        return [(pattern, "" if replacement is None else replacement) for pattern, replacement in pairs]

    @field_validator("patterns", "redact")
    @classmethod
    def _are_regular_expressions(cls, rules: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
        check_expressions(pattern for pattern, _ in rules)
        for pattern, replacement in rules:
            if problem := _replacement_problem(pattern, replacement):
                raise ValueError(f"in the rule for '{pattern:.80}', {problem}")
        return rules

    @field_validator("bpe_model")
    @classmethod
    def _is_absolute(cls, path: str | None) -> str | None:
        return path if path is None or "://" in path else os.path.abspath(os.path.expanduser(path))


def _replacement_problem(pattern: str, replacement: str) -> str | None:
    import regex  # the DAG's file reads settings, and must be quick to parse

    if len(replacement) > MAX_PATTERN_LENGTH:
        return f"a replacement has at most {MAX_PATTERN_LENGTH:,} characters"
    if re.search("[\1-\10]", pattern + replacement):
        return r"a \b or \1 has become a control character. Put it in single quotes, or in Python in r''"
    try:
        compiled = regex.compile(f"|{pattern}")
        compiled.sub(replacement, "", count=1)  # a replacement is read only at a match
    except (regex.error, IndexError, ValueError, KeyError, OverflowError, RecursionError) as error:
        return f"the replacement is not valid: {error}"
    return r"a group is written \1, not $1" if compiled.groups and re.search(r"\$\{?\d", replacement) else None
