import pyarrow as pa
import pytest

from etl_lib import UsageError, filters
from etl_lib.filters import parse_filter

TABLE = pa.table(
    {
        "id": ["007", "7", "c", "d", "e", "f"],
        "confidence": ["0.9", "0.25", "10", "", None, "nan"],
        "accent": ["us", "unknown", "O'Neil", "us", None, "İ; --"],
        "Accent": list("abcdef"),
        "checked": ["true", "False", "1", "", None, "no"],
        "day taken": ["2026-01-09", "2026-01-10", "", "2025-12-31", None, "x"],
        "seconds": [1.0, 2.5, 9.0, 4.0, 5.0, 6.0],
        "end": pa.array([1, 2, 3, 4, 5, 6], pa.int32()),
    }
)


def rows(text, table=TABLE):
    parsed = parse_filter(text, table.schema)
    return parsed.mask(table.select(parsed.columns)).nonzero()[0].tolist()


@pytest.mark.parametrize(
    ("text", "passing"),
    [
        ("confidence > 0.6 and accent <> 'unknown'", [0, 2]),
        ("0.6 < confidence", [0, 2]),
        ("confidence > 9", [2]),
        ("confidence > '9'", [5]),
        ("not confidence > 0.6", [1]),
        ("confidence between 0.25 and 1", [0, 1]),
        ("confidence not between 0.25 and 1", [2]),
        ("confidence in (10, .25)", [1, 2]),
        ("confidence not in (10, .25)", [0]),
        ("confidence > seconds", [2]),
        ("confidence * 100 >= 90 and -confidence > -1e0", [0]),
        ("coalesce(confidence, 1) = 1", [3, 4, 5]),
        ("round(confidence) = 1 or greatest(confidence, 2) = 10", [0, 2]),
        ("trim(confidence) > 0.6", [0, 2]),
        ("try_cast(confidence as decimal(4, 1)) = 0.9", [0]),
        ("confidence > 0.6 and confidence like '0.%'", [0]),
        ("nullif(confidence, '') is null", [3, 4]),
        ("id = '007'", [0]),
        ("id = 7", [0, 1]),
        ("seconds > '5'", [2, 5]),
        ("accent = 'O''Neil' or accent = 'İ; --' -- a comment", [2, 5]),
        ("accent is distinct from 'us'", [1, 2, 4, 5]),
        ("Accent = 'b' or SECONDS = 1", [0, 1]),
        ("accent ilike 'U%' and length(accent) = 2", [0, 3]),
        ("accent not like 'u!_%' escape '!' and regexp_matches(accent, '^u.k')", [1]),
        ("len(string_split(accent, 'n')) > 2", [1]),
        ("id || '/' || accent = '7/unknown'", [1]),
        ("checked = true", [0, 2]),
        ("checked", [0, 2]),
        ("confidence::float between 0.5 and 11", [0, 2]),
        ("accent in ['us', 'unknown'] and id in [7]", [0, 1]),
        ("accent not in ['us'] and accent not in ('unknown',)", [2, 5]),
        ("id in [] or id = 'c'", [2]),
        ("replace(confidence, '.', '') = 25", [1]),
        ("\"day taken\" >= date '2026-01-10'", [1]),
        ('"end" % 2 = 0 and "end" / 4 = 0.5', [1]),
        ("case when accent = 'us' then confidence else 1 end < 1", [0]),
        ("accent <> 'case x' and true", [0, 1, 2, 3, 5]),
        ("1 = 1", [0, 1, 2, 3, 4, 5]),
    ],
)
def test_what_passes(text, passing):
    assert rows(text) == passing


ODD = pa.table(
    {
        "user": ["1234567890123456789", "1234567890123456788", "12345678901234567891", "1.5", "x"],
        "at": ["2026-01-01T00:30:00+02:00", "2025-12-31 23:30-01:00", "2026-01-01 00:30:00 +0200", "2026-01-01", "x"],
        "age": ["17", "40", "", "17,5", None],
        "flag": ["true", "no", "", "0", None],
        "n": [0, 1, 4, -1, 2],
    }
)


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("user = 1234567890123456789", "TFFF?"),
        ("1234567890123456788 < user", "TFTF?"),
        ("user in (1234567890123456788, 12345678901234567891, 1.5)", "FTTT?"),
        ("user not in (12345678901234567890)", "TTTT?"),
        ("user between 1234567890123456789 and 12345678901234567890", "TFFF?"),
        ("user is distinct from 1234567890123456789", "FTTTT"),
        ("coalesce(user, 0) = 1234567890123456789", "TFFFF"),
        ("user % 2 = 1", "TFTF?"),
        ("\"at\" < date '2026-01-01'", "TFTF?"),
        ("\"at\" < '2026-01-01'", "TFTF?"),
        ("\"at\" = timestamp '2026-01-01 01:30:00+03:00'", "TFTF?"),
        ("\"at\" = '2025-12-31T22:30:00Z'", "TFTFF"),
        ("try_cast(\"at\" as timestamp) >= '2026-01-01'", "FTFT?"),
        ("not flag", "FT?T?"),
        ("flag is null or not flag", "FTTTT"),
        ("flag is true", "TFFFF"),
        ("flag is not false", "TFTFT"),
        ("case when flag then 1 else 0 end = 1", "TFFFF"),
        ("age < 18", "TF???"),
        ("age is null", "FFFFT"),
        ("age is null or age < 18", "TFTTT"),
        ("age is not null and age < 18", "TFF?F"),
        ("age is not null and replace(age, ',', '.') < 18", "TFFTF"),
        ("flag ~ 'ru'", "TFFF?"),
        ("flag!~'ru' and flag <> '~'", "FTTT?"),
        ("flag ~* 'RU' or flag !~* '.'", "TFTF?"),
        ("flag similar to 'ru|no'", "FTFF?"),
        ("ln(n) < 1", "?TF?T"),
        ("sqrt(n) < 2", "TTF?T"),
        ("4 / n > 2", "?TFFF"),
        ("4 // n > 2 or 4 % n > 0", "?TFFF"),
    ],
)
def test_each_rows_answer_is_true_false_or_null_in_any_time_zone(text, answers, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    found = parse_filter(text, ODD.schema).answers(ODD).to_pylist()
    assert "".join({True: "T", False: "F", None: "?"}[answer] for answer in found) == answers


def test_a_long_list_and_many_rows_keep_their_order():
    table = pa.concat_tables([pa.table({"id": [f"u{n}" for n in range(k, k + 9000)]}) for k in range(0, 90000, 9000)])
    wanted = list(range(5, 90000, 15))
    assert rows(f"id in ({', '.join(repr(f'u{n}') for n in wanted)})", table) == wanted


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("acent = 'us'", "no column 'acent'"),
        ('accent = "us"', "single quotes"),
        ("", "syntax error"),
        ("seconds >", "syntax error"),
        ("seconds > 1) or (true", "syntax error"),
        ("seconds", "not true or false"),
        ("accent", "'us' to BOOL"),
        ("day taken = 'x'", "double quotes"),
        ("end > 1", "double quotes"),
        ("replace(id, '0', '00') = ''", "no longer than"),
        ("replace(id, '0', id) = ''", "two constants"),
        ("seconds > 'long'", "'long'"),
        ("accent::int > 1", "'us'"),
        ("lower(seconds, 1) = 'a'", "lower"),
        ("regexp_matches(accent, '(')", "missing"),
        ("true; select 1", "more than a condition"),
        ("true union select 1", "more than a condition"),
        ("true order by 1", "more than a condition"),
        ("true limit 1", "more than a condition"),
        ("id in (select id from rows)", "subquery"),
        ("exists (from read_text('notes.txt'))", "subquery"),
        ("random() < 0.5", "function random"),
        ("now() > date '2020-01-01'", "function now"),
        ("current_date > date '2020-01-01'", "no column"),
        ("getenv('HOME') = ''", "function getenv"),
        ("id::timestamptz is null", "a cast may be"),
        ("seconds > avg(seconds)", "function avg"),
        ("row_number() over () < 3", "not allowed"),
        ("seconds > $1", "condition|not allowed"),
        ("length(repeat(id, 1000000000)) > 1", "function repeat"),
        pytest.param("concat(" + "id, " * 500 + "id) = ''", "too much text", id="joins"),
        pytest.param("nullif(" * 40 + "id" + ", '')" * 40 + " = ''", "too complex", id="doubling"),
        pytest.param("case " * 40 + "id" + " when 1 then 1 when 2 then 2 end" * 40, "CASE WHEN", id="case"),
        pytest.param("lower(" * 400 + "id" + ")" * 400 + " = ''", "too deeply|depth", id="deep"),
        pytest.param("true" + " " * 100_000, "longer than", id="long"),
        ("id = '\0'", "not text"),
        (0.6, "not text"),
    ],
)
def test_a_bad_filter_is_refused_with_the_columns(text, cause):
    with pytest.raises(UsageError, match=f"cannot be used: .*({cause}).*The columns are id, confidence, accent"):
        rows(text)


def test_a_slow_filter_is_stopped(monkeypatch):
    table = pa.table({"text": ["Éa" * 100] * 50_000})
    parsed = parse_filter(" or ".join(f"upper(text || '{n}') = 'x'" for n in range(100)), table.schema)
    monkeypatch.setattr(filters, "MOST_SECONDS", 0.2)
    with pytest.raises(UsageError, match="takes more than"):
        parsed.mask(table)


@pytest.mark.parametrize(
    ("cells", "text", "said"),
    [
        (["0,75", "1,5", "1"], "x > 0.6", ["a number, such as 1250.5. 2 of its cells", "'0,75'"]),
        (["14.03.2026"], "x > date '2026-03-05'", ["a date, such as 2026-01-31. 1 of its cells", "'14.03.2026'"]),
        (["ja", "true"], "x and x <> ''", ["true or false. 1 of its cells", "'ja'"]),
        (["0.75", "", None, "nan"], "x > 0.6", []),
        (["0,75"], "x = '0,75'", []),
    ],
)
def test_cells_that_a_filter_cannot_read_are_named(cells, text, said, caplog):
    rows(text, pa.table({"x": cells}))
    assert len(caplog.records) == bool(said)
    assert all(words in caplog.text for words in said)
