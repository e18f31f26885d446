"""What CLDR knows of a language. Babel has most of it, and scripts/make_cldr_facts.py writes the rest to cldr.json."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

# A character of a script that is written without spaces between words.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"


@cache
def cldr_facts() -> dict[str, Any]:
    return json.loads(Path(__file__).with_name("cldr.json").read_text(encoding="utf-8"))


@cache
def code_of(locale: str) -> str:
    """Return the shortest code of a locale's language: zh for zh-CN, cmn or, as Lhotse and Whisper write, Chinese."""
    name = re.split("[-_]", locale.lower())[0]
    if name in ("", "en"):
        return name
    from babel import Locale
    from babel.core import get_global

    if len(name) > 3:
        codes = {english.lower(): code for code, english in Locale("en").languages.items()} | {"mandarin": "zh"}
        name = codes.get(name, name)
    return str(get_global("language_aliases").get(name, name)).partition("_")[0]


@cache
def is_language(name: str) -> bool:
    """Tell whether a word of a file's name is the code or the English name of a language that CLDR can name."""
    from babel import Locale

    return code_of(name) in Locale("en").languages


@cache
def script_of(locale: str) -> str | None:
    """Return the script that a locale names or most likely has, or None if its language is unknown."""
    from babel.core import get_global

    language, (_, *rest) = code_of(locale), re.split("[-_]", locale)
    likely = get_global("likely_subtags")
    usual = likely.get(f"{language}_{''.join(rest[:1]).upper()}") or likely.get(language)
    if not language or not usual:
        return None
    return rest[0].title() if rest and len(rest[0]) == 4 and rest[0].isalpha() else usual.split("_")[1]


def is_unspaced(locale: str) -> bool:
    """Tell whether a language is written without spaces between words. Tibetan has a dot after each syllable."""
    return bool(locale) and script_of(locale) in (*cldr_facts()["unspaced_scripts"].split(), "Tibt")
