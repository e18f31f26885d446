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
    """With `characters`, a to z are 1 to 26, the space is 27, the apostrophe is 28, and other characters are added as
    they appear. `bpe` gives [subwords](text.md#subwords).
    """

    language: str | None = None
    """Give a language code, such as `tr`. By default each row's own is used. It chooses the alphabet and the words for
    numbers, and has [a few more effects](text.md#languages).
    """

    alphabet: str | None = None
    """Allow only these characters, the space among them. Their order gives the token ids."""

    normalize: Literal["standard", "none"] = "standard"
    """`standard` is [lower case with no punctuation](text.md#normalising). `none` keeps transcripts as typed, and turns
    off `text.remove_tags` and `text.replace` too.
    """

    numbers: Literal["keep", "spell"] = "keep"
    """`keep` leaves numbers in digits, and `spell` writes them [in words](text.md#numbers)."""

    remove_tags: bool = True
    """Remove tags of up to 40 characters, such as `[noise]` and `<unk>`, and terminal colour codes. Decode `&amp;` and
    the like.
    """

    patterns: tuple[tuple[str, str], ...] = Field((), max_length=MAX_PATTERNS)
    """Give [regular expressions and their replacements](text.md#notation). They are applied in order, before all else,
    even with `text.normalize=none`.
    """

    redact: tuple[tuple[str, str], ...] = Field((), max_length=MAX_PATTERNS)
    """Give rules like those of `text.patterns`, to [remove words](text.md#redacting) from all that is stored."""

    replace: dict[str, str] = Field({})
    """Give literal replacements, such as `{"&": " and ", "ё": "е"}`. They are applied in one pass, longest first, after
    lower-casing and before punctuation is removed.
    """

    start_end_tokens: bool = False
    """Put `<s>` and `</s>` around every transcript."""

    bpe_size: int = Field(5000, ge=8, le=1_000_000)
    """The subword vocabulary has this many pieces, padding and `<unk>` included. A small text gives fewer."""

    bpe_model: str | None = None
    """Use your own SentencePiece `.model` file. Unless its id 0 is padding, its ids are raised by one."""

    bpe_revision: int = Field(1, ge=1)
    """Raise this to learn the subwords again, or to read `text.bpe_model` again."""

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
