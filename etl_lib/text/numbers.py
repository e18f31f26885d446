"""Numbers in a transcript: the signs that belong to them, and their words by CLDR's rules."""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache

import regex

from etl_lib.text.languages import UNSPACED, code_of, is_unspaced, script_of

_LETTER = rf"(?:(?!{UNSPACED})[\p{{L}}\p{{M}}])"  # one that makes one word with a digit beside it
_UNIT = r"[%‰٪°\p{Sc}]"
# One character that would be punctuation anywhere else.
NUMBER_SIGN = (
    rf"(?:(?<=\d)[.,:/⁄×^٫٬](?=\d)|(?<=\de)[-+](?=\d)"
    rf"|(?<!{_LETTER}|-)[-+±](?=[%\p{{Sc}}]?\.?\d)"
    rf"|(?<![\p{{L}}\p{{M}}\p{{N}}.,!?)])\.(?=\d)"
    rf"|(?<=\p{{N}}\s?){_UNIT}|[%٪\p{{Sc}}](?=\s?[-+]?\.?\d)"
    r"|(?<=\d\s?[a-z]{1,4})/(?=(?:h|hr|s|min|[dm]?l|k[gm])\b))"
)
_DASH = regex.compile(r"[−–‑‐](?=[%\p{Sc}]?\.?\d)|(?<=\d%?)[~〜](?=\d)")
_NO_CENTS = regex.compile(r"(?<=\d),[-–—]{1,2}(?=\s?\p{Sc})")  # 5,- €
_ENDING = regex.compile(rf"[-:.]{_LETTER}")  # of an ordinal or a case: 5-й, 3:e, 2.ª
_DEGREE_FOR_ORDINAL = ("it", "es", "pt", "ca")  # 1° is typed for 1º
_INNER_SPACE = rf"(?<=\d)\s(?=\d{{3}}(?!\d)|{_UNIT})|(?<=(?<!\d\s?){_UNIT})\s(?=\d)"  # 1 200, 5 % or $ 5
_WORD = regex.compile(rf"(?:\p{{N}}|{_LETTER}|{NUMBER_SIGN}|(?<=\d)'(?=\w)|{_INNER_SPACE})++")
_UNITS = {"%": "concentr-percent", "‰": "concentr-permille", "°": "angle-degree"}
_UNITS |= {"٪": _UNITS["%"], "°c": "temperature-celsius", "°f": "temperature-fahrenheit"}
_YEARS = range(1100, 2100)

Speller = Callable[[str], str]


def with_plain_signs(text: str) -> str:
    """Write a number's minus sign or sign of a range as a hyphen, and the degrees that have one character as two."""
    return _DASH.sub("-", _NO_CENTS.sub("", text)).replace("℃", "°c").replace("℉", "°f")


@cache
def speller(locale: str) -> Speller | None:
    """Return the function that spells the numbers of a folded text, or None if there are no rules for the language.

    It leaves in digits each number that may be read in several ways.
    """
    from babel import localedata
    from unicode_rbnf import RbnfEngine

    language, region = code_of(locale).replace("nb", "no"), "".join(re.split("[-_]", locale)[1:][-1:]).upper()
    names = (f"{language}_{region}", f"{language}_{script_of(locale)}", language)
    rules = next((name for name in names if name in RbnfEngine.get_supported_languages()), None)
    # A region may share its language's words, and not its decimal point: Mexico's is not Spain's.
    return _Numerals(rules, next(filter(localedata.exists, names), "root")).spell if rules else None


class _Numerals:
    """This writes one language's numbers in words."""

    def __init__(self, rules: str, locale: str) -> None:
        from babel import Locale
        from babel.numbers import get_decimal_symbol, get_group_symbol
        from unicode_rbnf import RbnfEngine

        self._engine, self._locale = RbnfEngine.for_language(rules), Locale.parse(locale)
        point, group = re.escape(get_decimal_symbol(self._locale)), get_group_symbol(self._locale)
        group = r"\s" if group.isspace() else re.escape(group.replace("’", "'"))
        self._number = re.compile(
            rf"(?P<minus>-)?(?P<before>[%٪])?"
            rf"(?P<whole>\d|(?!0)\d{{1,9}}|(?!0)\d{{1,3}}(?:[{group}٬]\d{{2,3}}){{0,3}}[{group}٬]\d{{3}})"
            rf"(?:[{point}٫](?P<fraction>\d{{1,15}}))?\s?(?P<after>{'|'.join(_UNITS)})?"
        )
        # Where CLDR has no other way to write an ordinal, it is written with a full stop: 3. Mai.
        self._has_dotted_ordinals = "digits-ordinal" not in self._engine.rulesets
        self._has_decimal_comma = point == ","
        self._minus = self._between("", -4, 4)
        # The rules have no word for the point of a region that writes another.
        has_usual_point = locale in ("root", rules) or point == re.escape(get_decimal_symbol(self._locale.language))
        self._point = self._between(self._words(3), "3.5", 5) if has_usual_point else None

    def spell(self, text: str) -> str:
        return _WORD.sub(self._spelled, text) if re.search(r"\d", text) else text

    def _spelled(self, word: regex.Match[str]) -> str:
        if self._locale.language == "en" and (ordinal := re.fullmatch(r"(\d{1,9})(st|nd|rd|th)", word[0])):
            return self._words(int(ordinal[1]), "spellout-ordinal")
        number = self._number.fullmatch(word[0])
        if not number or self._is_in_doubt(word[0], word.string[word.end() : word.end() + 3]):
            return word[0]
        words = self._of_number(number)
        return words if words and not re.search(r"\d", words) else word[0]

    def _is_in_doubt(self, number: str, following: str) -> bool:
        """Tell whether the number may be an ordinal, or have English thousands where a comma is the decimal point."""
        if self._locale.language in _DEGREE_FOR_ORDINAL and number.endswith("°"):
            return True
        if not number.isdecimal():
            return self._has_decimal_comma and re.fullmatch(r"\D*[1-9]\d{0,2},\d{3}\D*", number) is not None
        has_ending = self._locale.language != "en" and _ENDING.match(following)
        return bool(has_ending or (self._has_dotted_ordinals and re.match(r"\. \w", following)))

    def _of_number(self, number: re.Match[str]) -> str | None:
        whole, fraction, unit = int(re.sub(r"\D", "", number["whole"])), number["fraction"], number["after"]
        words = self._words(whole)
        if number[0].isdecimal() and whole in _YEARS and self._words(whole, "spellout-numbering-year") != words:
            return None
        if (fraction and not self._point) or (number["minus"] and not self._minus) or (unit and number["before"]):
            return None
        if fraction:
            space = " " * str(self._point).endswith(" ")
            words += f"{self._point}{space.join(self._words(int(digit)) for digit in fraction)}"
        if number["minus"]:
            words = f"{self._minus}{words}"
        if unit := unit or number["before"]:
            return self._with_unit(words, Decimal(f"{whole}.{fraction}" if fraction else whole), _UNITS[unit])
        return words

    def _with_unit(self, words: str, value: Decimal, unit: str) -> str | None:
        from babel.units import format_unit

        phrase = format_unit(value, unit, "long", locale=self._locale)
        phrase = "".join(phrase.split()) if is_unspaced(self._locale.language) else phrase
        before, *after = re.split(r"\d(?:.*\d)?", phrase)
        is_in_words = after and regex.fullmatch(r"[\p{L}\p{M}\s]*\p{L}[\p{L}\p{M}\s]*", before + after[0])
        return f"{before}{words}{after[0]}" if is_in_words and unit not in before + after[0] else None

    def _words(self, number: int | str, rules: str | None = None) -> str:
        """Return the number in words, or in digits if the language's rules do not reach it."""
        from unicode_rbnf.engine import RbnfError

        names = [rules] if rules in self._engine.rulesets else None
        try:
            return self._engine.format_number(number, ruleset_names=names).text.replace("\u200b", "")
        except RbnfError:
            return str(number)

    def _between(self, start: str, number: int | str, last: int) -> str | None:
        """Return the word that stands between a number's first and last, or None if it is not said so simply."""
        found = re.fullmatch(f"{re.escape(start)}(.+){re.escape(self._words(last))}", self._words(number))
        return found[1] if found and any(map(str.isalpha, found[1])) else None
