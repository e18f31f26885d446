import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from etl_lib.settings import TextSettings
from etl_lib.text.normalize import leads_with_cer, normalizer, unknown_characters


def normalize(text, locale=None, **settings):
    return normalizer(TextSettings(**settings), locale)(text)


@pytest.mark.parametrize(
    ("text", "locale", "expected"),
    [
        ("  Hello,\tWORLD -- it's 9:30!", None, "hello world it's 9 30"),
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
    ],
)
def test_the_standard_form(text, locale, expected):
    assert normalize(text, locale) == expected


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


@given(st.text(st.sampled_from("aB1'` ,_") | st.characters(max_codepoint=127)))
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
