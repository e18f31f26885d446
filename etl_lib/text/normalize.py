"""From a transcript as typed to the text that is tokenised."""

import html
import re
from collections.abc import Callable
from functools import cache

import regex

from etl_lib.settings import TextSettings
from etl_lib.text.patterns import replacer, rewriter
from etl_lib.unicode_forms import normalized

_DOTLESS_I = {"tr", "tur", "az", "aze", "crh", "gag", "turkish"}
_CER_LANGUAGES = {"zh", "zho", "cmn", "yue", "nan", "wuu", "hak", "ja", "jpn", "th", "tha", "lo", "lao"}
_CER_LANGUAGES |= {"km", "khm", "my", "mya", "bo", "bod", "dz", "dzo"}
_CER_LANGUAGES |= {"chinese", "mandarin", "cantonese", "japanese", "thai", "tibetan"}  # as Lhotse spells them
# Vowel marks that writers of these languages mostly leave out, so that one word would have many spellings.
_OPTIONAL_MARKS = {
    **dict.fromkeys(("ar", "ara", "arabic", "fa", "fas", "ur", "urd", "ps", "pus"), r"\u064b-\u0652\u0670"),
    **dict.fromkeys(("he", "heb"), r"\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"),
}

_TAG = re.compile(r"\[[^\[\]]{1,40}\]|<[^\s<>][^<>]{0,39}>")
_ENTITY = re.compile(r"&(amp|apos|quot|nbsp|lt|gt|[lr][sd]quo|#\d{1,7}|#x[0-9A-Fa-f]{1,6});")  # left in subtitles
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # left in a recogniser's terminal output
# Ligatures, Arabic letter shapes, and full and half widths. NFKC on everything would also take Thai vowels apart.
_PRESENTATION_FORMS = re.compile(r"[\ufb00-\ufdff\ufe70-\ufefc\uff00-\uffef]+")
# Invisible characters that are spelling: Persian's non-joiner, the joiners that choose a conjunct's form in Sinhala and
# the scripts of India, and Mongolian's vowel separator and variant selectors.
_UNSEEN_SPELLING = (
    r"(?<=\p{Arabic})\u200c(?=\p{Arabic})|(?<=[\p{ccc=Virama}--\p{Myanmar}])[\u200c\u200d]"
    r"|(?<=\p{L})\u200d(?=\p{ccc=Virama})"
    r"|(?<=[\p{Mongolian}&&\p{L}])[\u180b-\u180f]"
)
# The others change only the look of a word. A zero-width space parts words.
_INVISIBLE = rf"(?=[[\p{{Cf}}\p{{Variation_Selector}}\u0640%s]--\u200b])(?!{_UNSEEN_SPELLING})."
# Signs that Unicode counts as punctuation or symbols, but that spell a word: the middle dot of Catalan and Occitan,
# Hebrew's geresh and gershayim, the colon and equals sign that are tone letters, and words of Sindhi and Burmese.
_SPELLING_SIGN = (
    r"(?<=\p{Latin})·(?=\p{Latin})|(?<=[א-ת]\p{M}*)(?:׳|״(?=[א-ת]))|(?<=\p{L}\p{M}*)[꞉꞊]|[۽۾၌-၏]"
    r"|(?<=\p{Mongolian})\u202f(?=\p{Mongolian})"
)
# What is typed for those, and Armenian's marks of a question or stress, which stand inside a word.
_MIDDLE_DOT, _GERSHAYIM = re.compile("(?<=l)[‧•∙⋅](?=l)"), re.compile('(?<=[א-ת])["”](?=[א-ת](?![א-ת]))')
_ARMENIAN_MARK = re.compile("[՛՜՞]")
_TYPED_OTHERWISE = re.compile("[ŀ‧•∙⋅א-ת՛՜՞]")
_SPREADSHEET_ERROR = regex.compile(r"\s*(#[¿¡]?\p{Lu}[\p{Lu}\d/_.]+[?!]|#\p{Lu}/\p{Lu}|#NV|Err:5\d\d)\s*")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_HAS_UNSPACED = regex.compile(_UNSPACED)
_PUNCTUATION = r"[^\p{L}\p{M}\p{N}\s၌-၏]"
_UNSPACED_PUNCTUATION = regex.compile(
    rf"(?<=(?!\p{{P}}){_UNSPACED}){_PUNCTUATION}++|(?<!{_PUNCTUATION}){_PUNCTUATION}++(?={_UNSPACED})"
)
_APOSTROPHE = re.compile(r"[’‘`´′]|(?<=\w)ʼ(?=\w)")
_WORD = regex.compile(
    rf"[\p{{L}}\p{{N}}۽۾၌-၏](?:[\p{{L}}\p{{M}}\p{{N}}\u200d\u180e]++|['\u200c](?=[\p{{L}}\p{{N}}])"
    rf"|(?<=\p{{ccc=Virama}})\u200c|{_SPELLING_SIGN})*+"
)
_ASCII_SPACES = bytes(code if chr(code).isalnum() else 39 if chr(code) in "'`" else 32 for code in range(256))
_ASCII_LOOSE_APOSTROPHE = re.compile(r"'(?:(?<![a-z0-9]')|(?![a-z0-9]))")


def normalizer(settings: TextSettings, corpus_language: str | None) -> Callable[[str], str]:
    """Return a function that normalises a transcript: lower case, words of letters, marks and digits, single spaces."""
    prepare = preparer(settings)
    if settings.normalize == "none":
        return prepare
    fold, replace = folding(settings, corpus_language)
    remove_tags = settings.remove_tags

    def normalize(text: str) -> str:
        text = fold(prepare(text))
        if replace:
            text = replace(text)
        if remove_tags and ("[" in text or "<" in text):
            text = _TAG.sub(" ", text)
        return _ascii_words(text) if text.isascii() else _words(text)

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
    fold = _folder(language_of(settings, corpus_language))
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
    return language_of(settings, corpus_language) in _CER_LANGUAGES


def language_of(settings: TextSettings, corpus_language: str | None) -> str:
    return re.split("[-_]", (settings.language or corpus_language or "").lower())[0]


@cache
def _folder(language: str) -> Callable[[str], str]:
    """Return the function that gives one spelling to all the ways of typing the same letters."""
    invisible = regex.compile(_INVISIBLE % _OPTIONAL_MARKS.get(language, ""), regex.VERSION1)
    lower_i = "ı" if language in _DOTLESS_I else "i"

    def fold(text: str) -> str:
        if text.isascii() and lower_i == "i":
            return text.lower()
        text = _PRESENTATION_FORMS.sub(lambda match: normalized("NFKC", match[0]), text)
        text = invisible.sub("", normalized("NFC", text))
        text = normalized("NFC", text).replace("İ", "i").replace("I", lower_i).lower()
        return normalized("NFC", _APOSTROPHE.sub("'", text))

    return fold


def _words(text: str) -> str:
    if _TYPED_OTHERWISE.search(text):
        text = _ARMENIAN_MARK.sub("", _GERSHAYIM.sub("״", _MIDDLE_DOT.sub("·", text.replace("ŀl", "l·l"))))
    if _HAS_UNSPACED.search(text):
        text = normalized("NFC", _UNSPACED_PUNCTUATION.sub("", text))
    return " ".join(_WORD.findall(text))


def _ascii_words(text: str) -> str:
    text = text.encode().translate(_ASCII_SPACES).decode()
    if "'" in text:
        text = _ASCII_LOOSE_APOSTROPHE.sub(" ", text)
    return " ".join(text.split())
