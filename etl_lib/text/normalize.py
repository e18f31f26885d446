"""From a transcript as typed to the text that is tokenised."""

import html
import re
from collections.abc import Callable
from functools import cache

import regex

from etl_lib.settings import TextSettings
from etl_lib.text.languages import UNSPACED, code_of, is_unspaced
from etl_lib.text.numbers import NUMBER_SIGN, speller, with_plain_signs
from etl_lib.text.patterns import replacer, rewriter
from etl_lib.text.spelling import folder
from etl_lib.unicode_forms import normalized

_TAG = re.compile(r"\[[^\[\]]{1,40}\]|<(?!\d[^<>]{0,39}\s)[^\s<>][^<>]{0,39}>")  # not <5 or >9
_ENTITY = re.compile(r"&(amp|apos|quot|nbsp|lt|gt|[lr][sd]quo|#\d{1,7}|#x[0-9A-Fa-f]{1,6});")  # left in subtitles
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # left in a recogniser's terminal output
# Signs that Unicode counts as punctuation or symbols, but that spell a word: the middle dot of Catalan and Occitan,
# Hebrew's geresh and gershayim, tone letters such as ˥ and ꞊, and words of Sindhi and Burmese.
_SPELLING_SIGN = (
    r"(?<=\p{Latin})·(?=\p{Latin})|(?<=[א-ת]\p{M}*)(?:׳|״(?=[א-ת]))|(?=\p{Sk})\p{Word_Break=ALetter}|[۽۾၌-၏]"
    r"|(?<=\p{Mongolian})\u202f(?=\p{Mongolian})"
)
# What is typed for those, and Armenian's marks of a question or stress, which stand inside a word.
_MIDDLE_DOT, _GERSHAYIM = re.compile("(?<=l)[‧•∙⋅](?=l)"), re.compile('(?<=[א-ת])["”](?=[א-ת](?![א-ת]))')
_GERESH = re.compile("(?<=[א-ת])'(?=[א-ת])|(?<=[גזצץ])'")
_ARMENIAN_MARK = re.compile("[՛՜՞]")
_TYPED_OTHERWISE = re.compile("[ŀ‧•∙⋅א-ת՛՜՞]")
_SPREADSHEET_ERROR = regex.compile(r"\s*(#[¿¡]?\p{Lu}[\p{Lu}\d/_.]+[?!]|#\p{Lu}/\p{Lu}|#NV|Err:5\d\d)\s*")
_HAS_UNSPACED = regex.compile(UNSPACED)
_DIGIT = regex.compile(r"\p{N}")
_ASCII_SIGNS = "-+$%/.,:^"  # those that may be a NUMBER_SIGN
_NO_NUMBERS_SIGN = regex.compile(rf"[{_ASCII_SIGNS}](?<!(?={NUMBER_SIGN}).)")
_ASCII_SPACES, _ASCII_SPACES_BUT_SIGNS = (
    bytes(code if chr(code).isalnum() or chr(code) in kept else 39 if chr(code) in "'`" else 32 for code in range(256))
    for kept in ("", _ASCII_SIGNS)
)
_ASCII_LOOSE_APOSTROPHE = re.compile(r"'(?:(?<![^ ']')|(?![a-z0-9]))")


def normalizer(settings: TextSettings, corpus_language: str | None) -> Callable[[str], str]:
    """Return a function that normalises a transcript: lower case, words and numbers, single spaces."""
    prepare = preparer(settings)
    if settings.normalize == "none":
        return prepare
    fold, replace = folding(settings, corpus_language)
    remove_tags = settings.remove_tags
    spell = speller(settings.language or corpus_language or "") if settings.numbers == "spell" else None

    def normalize(text: str) -> str:
        text = fold(prepare(text))
        if replace:
            text = replace(text)
        if remove_tags and ("[" in text or "<" in text):
            text = _TAG.sub(" ", text)
        if text.isascii() and not _has_ascii_digits(text):
            return _ascii_words(text, _ASCII_SPACES)
        if text.isascii() and not (spell or "~" in text or ",-" in text):
            return _ascii_words(_NO_NUMBERS_SIGN.sub(" ", text), _ASCII_SPACES_BUT_SIGNS)
        if not _DIGIT.search(text):
            return _words(text, has_digits=False)
        text = with_plain_signs(text.replace("`", "'"))
        return _words(fold(spell(text)) if spell else text, has_digits=True)

    return normalize


def preparer(settings: TextSettings) -> Callable[[str], str]:
    """Return the first stage, on the transcript as typed: `text.patterns`, and then what tools have left in it."""
    rewrite = rewriter(settings.patterns) if settings.patterns else None
    decodes = settings.remove_tags and settings.normalize != "none"

    def prepare(text: str) -> str:
        if ("#" in text or "Err:" in text) and is_spreadsheet_error(text):
            return ""
        if rewrite and (rewritten := rewrite(text)) != text:
            text = " ".join(rewritten.split())
        if decodes and "&" in text:
            text = _ENTITY.sub(lambda match: html.unescape(match[0]), text)
        if decodes and "\x1b" in text:
            text = _COLOUR.sub("", text)
        return text

    return prepare


def folding(
    settings: TextSettings, corpus_language: str | None
) -> tuple[Callable[[str], str], Callable[[str], str] | None]:
    """Return the next two stages: one spelling for each letter, and `text.replace` if it applies."""
    fold = folder(language_of(settings, corpus_language))
    rules = settings.replace if settings.normalize != "none" else {}
    folded = {fold(old): fold(new) for old, new in rules.items() if fold(old)}
    return fold, replacer(folded) if folded else None


def is_spreadsheet_error(text: str) -> bool:
    """Tell whether the text is an error like #NAME?, which Excel saves for a transcript that starts with a hyphen."""
    return _SPREADSHEET_ERROR.fullmatch(text) is not None


def unknown_characters(text: str, settings: TextSettings) -> str:
    """Return the characters of a normalised text that `text.alphabet` lacks, each once."""
    return "".join(sorted(set(text).difference(settings.alphabet))) if settings.alphabet else ""


def leads_with_cer(settings: TextSettings, corpus_language: str | None) -> bool:
    """Tell whether the language is written without spaces between words, so that a word error rate means nothing."""
    return is_unspaced(settings.language or corpus_language or "")


def language_of(settings: TextSettings, corpus_language: str | None) -> str:
    return code_of(settings.language or corpus_language or "")


@cache
def _patterns(has_digits: bool) -> tuple[regex.Pattern[str], regex.Pattern[str]]:
    """Return what finds the punctuation beside a script without spaces, and what finds the words."""
    sign = NUMBER_SIGN if has_digits else "(?!)"
    punctuation = rf"(?:(?!{sign})[^\p{{L}}\p{{M}}\p{{N}}\s၌-၏])"
    return (
        regex.compile(rf"(?<=(?!\p{{P}}){UNSPACED}){punctuation}++|(?<!{punctuation}){punctuation}++(?={UNSPACED})"),
        regex.compile(
            rf"(?:[\p{{L}}\p{{N}}۽۾၌-၏]|{sign})(?:[\p{{L}}\p{{M}}\p{{N}}\u200d\u180e]++|['\u200c](?=[\p{{L}}\p{{N}}])"
            rf"|(?<=\p{{ccc=Virama}})\u200c|{_SPELLING_SIGN}|{sign})*+"
        ),
    )


def _words(text: str, has_digits: bool) -> str:
    if _TYPED_OTHERWISE.search(text):
        text = _GERESH.sub("׳", _GERSHAYIM.sub("״", text))
        text = _ARMENIAN_MARK.sub("", _MIDDLE_DOT.sub("·", text.replace("ŀl", "l·l")))
    unspaced_punctuation, word = _patterns(has_digits)
    if _HAS_UNSPACED.search(text):
        text = normalized("NFC", unspaced_punctuation.sub("", text))
    return " ".join(word.findall(text))


def _has_ascii_digits(text: str) -> bool:
    return len(text.encode().translate(None, b"0123456789")) < len(text)  # several times quicker than a search


def _ascii_words(text: str, spaces: bytes) -> str:
    text = text.encode().translate(spaces).decode()
    if "'" in text:
        text = _ASCII_LOOSE_APOSTROPHE.sub(" ", text)
    return " ".join(text.split())
