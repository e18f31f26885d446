import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from etl_lib.settings import TextSettings
from etl_lib.text.normalize import leads_with_cer, normalizer, unknown_characters
from etl_lib.text.notation import UNSPELLED, notation_finder
from etl_lib.training.evaluation.rates import count_errors


def normalize(text, locale=None, **settings):
    return normalizer(TextSettings(**settings), locale)(text)


@pytest.mark.parametrize(
    ("text", "locale", "expected"),
    [
        ("  Hello,\tWORLD -- it's 9:30!", None, "hello world it's 9:30"),
        ("'Tis the dogs' 'bone'", None, "tis the dogs bone"),
        ("Don’t ‘quote’ l´eau, пʼять", None, "don't quote l'eau п'ять"),
        ("Cafe\u0301 CAFÉ Straße ΟΔΟΣ", None, "café café straße οδος"),
        ("null nan None 007", None, "null nan none 007"),
        ("Мы по-прежнему — «здесь».", "ru", "мы по прежнему здесь"),
        ("Ɛnyɛ adammɔ.", "tw", "ɛnyɛ adammɔ"),
        ("नमस्ते, दुनिया।", "hi", "नमस्ते दुनिया"),
        ("ISPARTA İzmir'de", "tr", "ısparta izmir'de"),
        ("ISPARTA", "tr-TR", "ısparta"),
        ("I\u0307zmir IS", "en", "izmir is"),
        ("مَرْحَبًا، بـــك", "ar", "مرحبا بك"),
        ("مَرْحَبًا", None, "مَرْحَبًا"),
        ("می\u200cخواهم", "fa", "می\u200cخواهم"),
        ("La COL·LECCIÓ · peŀlícula, il•lusió", "ca", "la col·lecció pel·lícula il·lusió"),
        ("约翰·史密斯", "zh", "约翰史密斯"),
        ("ශ්\u200dරී ලංකා\u200d", "si", "ශ්\u200dරී ලංකා"),
        ("অ র\u200d্যাব", "bn", "অ র\u200d্যাব"),
        ("അവന്\u200d, ರಾಜ್\u200cಕುಮಾರ್\u200c.", None, "അവന്\u200d ರಾಜ್\u200cಕುಮಾರ್\u200c"),
        ("a\u200db\u200cc", None, "abc"),
        ('צה"ל צה״ל ג׳ירפה "שלום"', "he", "צה״ל צה״ל ג׳ירפה שלום"),
        ("Ինչո՞ւ։", "hy", "ինչու"),
        ("ᠬᠠᠷ\u180eᠠ", "mn", "ᠬᠠᠷ\u180eᠠ"),
        ("هو ۽ مان", "sd", "هو ۽ مان"),
        *((error, None, "") for error in ("#NAME?", " #N/A", "#DIV/0!", "#¡VALOR!", "#ИМЯ?", "Err:509")),
        ("nan", None, "nan"),
        ("#1 fan!", None, "1 fan"),
        ("שָׁלוֹם", "he", "שלום"),
        ("你好，世界！“ＯＫ”吗？", None, "你好世界ok吗"),
        ("「コーヒー」、ｶﾞｽ・水。", "ja", "コーヒーガス水"),
        ("น้ำ,ดี มาก", "th", "น้ำดี มาก"),
        ("안녕,하세요", "ko", "안녕 하세요"),
        ("soft\u00adware ﬁne\u200bday ❤\ufe0f \u0301", None, "software fine day"),
        ("[noise] yes<unk>no [door slam] 1 < 2 > 0", None, "yes no 1 2 0"),
        ("<i>It&apos;s</i>&nbsp;\x1b[32mR&D\x1b[0m", None, "it's r d"),
        ("?!… <sil>", None, ""),
        ("It grew 3.5% to 1,200 tons.", None, "it grew 3.5% to 1,200 tons"),
        ("It was -4, then −5.5 °C (or –7℃) at 10:30.", None, "it was -4 then -5.5 °c or -7°c at 10:30"),
        ("$1,000.50, 5 €, %40, +3, ±2, .5, 1/2, 10–20, 50 km/h!", None, "$1,000.50 5 € %40 +3 ±2 .5 1/2 10-20 50 km/h"),
        ("COVID-19 - 4 -- 5... 6. End.7 and 8, 9", None, "covid 19 4 5 6 end 7 and 8 9"),
        ("增长3.5%，气温-4度，有３，５个。", "zh", "增长3.5%气温-4度有3 5个"),
        ("<5% or >9, 1e-5, 10^6, 3 mg/dl, 5~10, 5,- €", None, "5% or 9 1e-5 10^6 3 mg/dl 5-10 5 €"),
        ("٣٫٥٪ تقريبا", "ar", "٣٫٥٪ تقريبا"),
        ("ɬi˧di˩-dʑo˩, tʰi˩˥!", None, "ɬi˧di˩ dʑo˩ tʰi˩˥"),
    ],
)
def test_the_standard_form(text, locale, expected):
    assert normalize(text, locale) == expected


@pytest.mark.parametrize(
    ("locale", "expected", "typed"),
    [
        ("uz", "oʻzbek togʻ ma'no", [f"O{mark}zbek tog{mark}, ma{mark}no" for mark in "ʻʼ'‘’`´"]),
        ("uzb", "u kino dedi", ["U 'kino' dedi", "U ‘kino’ dedi."]),
        ("uz", "bogʻ va togʻ edi", ["‘Bog‘ va tog‘ edi’"]),
        ("he", "ג׳ורג׳", ["ג'ורג'", "ג’ורג’"]),
        ("vi", "đi", ["\xd0i"]),
        ("ur", "ہے", ["\u0647ے"]),
        (None, "ကို", ["က\u102f\u102d"]),
        ("haw", "ʻōlelo hawaiʻi", ["ʻŌlelo Hawaiʻi", "'Ōlelo Hawai‘i"]),
        ("quc", "jun ixoqibʼ k'o", ["jun ixoqib' k’o", "jun ixoqibʼ kʼo"]),
        ("en", "don't", ["donʻt", "donʼt", "don＇t", "'don't'"]),
        ("ro", "știință", ["Știință", "Ştiinţă"]),
        ("fa", "یک", ["یک", "يك"]),
        ("tw", "ɛnyɛ", ["ɛnyɛ", "εnyε"]),
        (None, "แมวน้ำ", ["แมวน้ำ", "เเมวน้ํา", "แมวนํ้า", "แมวนำ้", "แมวนํา้"]),
        (None, "ที่นี่", ["ที่นี่", "ท\u0e48\u0e35น\u0e35\u0e48\u0e48"]),
        (None, "ແມ່ນ້ຳ", ["ເເມ່ນ້ໍາ"]),
        (None, "आप को हैं", ["अ\u093eप क\u093e\u0947 ह\u0902\u0948"]),
        (None, "ស្ត្រី", ["ស\u17d2រ\u17d2ត\u17b8"]),
        ("ml", "അവൻ", ["അവന്\u200d"]),
    ],
)
def test_one_spelling_however_it_was_typed(locale, expected, typed):
    assert {normalize(text, locale) for text in (*typed, expected)} == {expected}


@pytest.mark.parametrize(
    ("text", "locale", "expected"),
    [
        ("It grew 3.5% to 1,200 tons.", "en", "it grew three point five percent to one thousand two hundred tons"),
        (
            "-4 °C on the 21st, -0.50",
            "English",
            "minus four degrees celsius on the twenty first minus zero point five zero",
        ),
        ("1.200 Tonnen, 3,5 %", "de-DE", "eintausendzweihundert tonnen drei komma fünf prozent"),
        ("1 200 et 91", "fr", "mille deux cents et quatre vingt onze"),
        ("1.216", "pt", "mil duzentos e dezesseis"),
        ("1,200", "es-MX", "mil doscientos"),
        ("90", "fr-BE", "nonante"),
        ("5% 2%", "ru", "пять процентов два процента"),
        ("5%です", "ja", "五パーセントです"),
        ("%40", "tr", "yüzde kırk"),
        ("有25个，3.5米", "zh-CN", "有二十五个三点五米"),
        ("٣", "ar", "ثلاثة"),
    ],
)
def test_numbers_are_spelled_in_the_rows_language(text, locale, expected):
    assert normalize(text, locale, numbers="spell") == expected
    assert notation_finder(TextSettings(numbers="spell"), locale)(text) == []


@pytest.mark.parametrize(
    ("text", "locale"),
    [
        *((text, "en") for text in ("10:30", "1/2", "1984", "007", "$5", "3,5", "10-20", "mp3", "5551234567", "1 200")),
        *(
            ("3.5", "de"),
            ("am 3. Mai", "de"),
            ("3,5", "ru"),
            ("3,5", "pl"),
            ("1,200", "es"),
            ("3.5", "es-MX"),
            ("5-й", "ru"),
            ("1° maggio", "it"),
            ("5～10", "zh"),
            ("5%", "zh"),
            ("5", None),
            ("5", "uz"),
            ("-4", "zu"),
        ),
    ],
)
def test_a_number_that_may_be_read_in_several_ways_stays_and_is_said(text, locale):
    assert normalize(text, locale, numbers="spell") == normalize(text, locale)
    assert {kind for kind, _ in notation_finder(TextSettings(numbers="spell"), locale)(text)} == {UNSPELLED}
    assert notation_finder(TextSettings(), locale)(text) == []


@given(st.text("a15 .,:-+%$°/'中"), st.sampled_from(["en", "de", "zh"]))
def test_any_signs_beside_digits_are_stable_and_can_be_spelled(text, locale):
    assert normalize(once := normalize(text, locale), locale) == once
    assert bool(normalize(text, locale, numbers="spell")) == bool(once)


def test_spaces_are_no_errors_where_a_script_has_none():
    assert count_errors(["今天 下 雨 i phone", "น้ำ ดี"], ["今天下雨 iphone", "น้ำดี"]).rate("cer") == 0
    assert count_errors(["今天 下 雨"], ["今天 下 雪"]).rate("cer") == 1 / 4
    assert count_errors(["a b"], ["ab"]).rate("cer") == 1 / 3


def test_settings_change_it():
    assert normalize("I", "tr", language="en") == "i"
    assert normalize("[noise] a", remove_tags=False) == "noise a"
    rules = {"&": " and ", "Mr.": "mister", "mr": "no", "Ё": "е", "a": "b", "b": "a"}
    assert normalize("MR. Ёж&ab", replace=rules) == "mister еж and ba"
    assert normalize(" [A] & É ", normalize="none", replace=rules) == " [A] & É "


@given(st.text(), st.sampled_from([None, "tr", "ar", "zh"]))
def test_composition_is_of_no_account_and_a_second_pass_changes_nothing(text, locale):
    once = normalize(text, locale)
    assert normalize(unicodedata.normalize("NFD", text), locale) == once
    assert normalize(once, locale) == once


@given(st.text(st.sampled_from("aBe11'` ,_-+$%/.:^~h") | st.characters(max_codepoint=127)))
def test_the_ascii_shortcut_gives_the_general_result(text):
    assert f"{normalize(text)} é".lstrip() == normalize(f"{text} é")


def test_an_alphabet_names_what_it_lacks():
    assert unknown_characters("cab 99é", TextSettings(alphabet="abc ")) == "9é"
    assert unknown_characters("cab 99é", TextSettings()) == ""
    assert unknown_characters("eé", TextSettings(alphabet="ee\u0301")) == ""
    with pytest.raises(ValidationError, match="',' stands twice"):
        TextSettings(alphabet="a,b,c")


def test_cer_leads_where_words_have_no_spaces():
    assert [leads_with_cer(TextSettings(), each) for each in ("zh-CN", "Chinese", "th", "ko", None)] == [1, 1, 1, 0, 0]
    assert leads_with_cer(TextSettings(language="ja"), "en")
