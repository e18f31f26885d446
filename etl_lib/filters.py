"""Filters: one SQL condition on the rows of a table.

DuckDB parses a filter and evaluates it, but never runs the user's text. The parsed tree is written out again from the
few kinds of expression below, none of which can read a file, depend on the time, or grow without bound. That
holds whatever functions DuckDB gains. The rewriting is also where text that meets a number is read as one.
"""

import json
import logging
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from itertools import product
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from etl_lib.errors import UsageError

log = logging.getLogger(__name__)

MOST_CHARACTERS = 100_000
MOST_SECONDS = 30  # and as many again for each million rows
_MOST_DEPTH = 50
_MOST_JOINED = 500  # characters of SQL that join texts: each part of it may add a whole transcript to every row
_CONFINED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": "512MB",
    "threads": 1,
}

# The kinds of value, each by the SQL type that text is read as when it meets one.
_TEXT, _NUMBER, _TRUTH, _TIME, _OTHER = "VARCHAR", "DOUBLE", "BOOLEAN", "TIMESTAMP", ""
_SPELLINGS = {_NUMBER: "a number, such as 1250.5", _TIME: "a date, such as 2026-01-31", _TRUTH: "true or false"}
_CASTS = {
    **dict.fromkeys(["VARCHAR", "TEXT", "STRING"], _TEXT),
    **dict.fromkeys(["DOUBLE", "FLOAT", "REAL", "DECIMAL", "NUMERIC", "INT", "INTEGER", "BIGINT"], _NUMBER),
    **dict.fromkeys(["BOOLEAN", "BOOL"], _TRUTH),
    **dict.fromkeys(["DATE", "TIMESTAMP"], _TIME),
}
_ARITHMETIC = "+ - * / // % ^ ** abs ceil exp floor ln log log10 log2 mod pow power round sign sqrt"
_RESULTS = {
    _NUMBER: f"{_ARITHMETIC} array_length char_length instr len length position strlen strpos",
    _TEXT: "|| concat left lower ltrim regexp_extract replace right rtrim split_part strip_accents substr substring "
    "trim upper",
    _TRUTH: "~~ !~~ ~~* !~~* ~~~ ^@ like_escape not_like_escape ilike_escape not_ilike_escape "
    "contains ends_with prefix regexp_full_match regexp_matches starts_with suffix",
    _OTHER: "split str_split string_split",
}
_FUNCTIONS = {name: kind for kind, names in _RESULTS.items() for name in names.split()}
_CHOICES = ("coalesce", "greatest", "ifnull", "least", "nullif")  # these give one of their arguments
_COMPARISONS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
    "COMPARE_DISTINCT_FROM": "IS DISTINCT FROM",
    "COMPARE_NOT_DISTINCT_FROM": "IS NOT DISTINCT FROM",
}
_QUOTING = "a column whose name has a space, or is a keyword such as end or group, goes in double quotes"
_TESTS = {"OPERATOR_NOT": "NOT {}", "OPERATOR_IS_NULL": "{} IS NULL", "OPERATOR_IS_NOT_NULL": "{} IS NOT NULL"}

Node = dict[str, Any]


@dataclass(frozen=True)
class Filter:
    text: str
    schema: pa.Schema
    columns: tuple[str, ...]  # those that it reads
    sql: str

    def mask(self, table: pa.Table) -> np.ndarray:
        """Whether each row passes; one whose answer is null does not. `table` needs only `columns`."""
        seconds = MOST_SECONDS * (1 + len(table) / 1e6)
        with _connect(self.text, self.schema) as connection:
            timer = threading.Timer(seconds, connection.interrupt)
            timer.start()
            try:
                self._warn_of_unread_cells(connection, table)
                # A column of nulls gives the table its rows even if the filter reads no column.
                rows = {_alias(name, self.schema): table[name] for name in self.columns} | {"_": pa.nulls(len(table))}
                connection.register("rows", pa.table(rows).__arrow_c_stream__())
                return connection.execute(f"SELECT coalesce({self.sql}, false) AS m FROM rows").fetchnumpy()["m"]
            except duckdb.InterruptException:
                raise _Refusal(f"it takes more than {seconds:.0f} s") from None
            finally:
                timer.cancel()
                timer.join()

    def _warn_of_unread_cells(self, connection: duckdb.DuckDBPyConnection, table: pa.Table) -> None:
        """A spreadsheet's 0,75 or 31.01.2026 is null to a filter, which would otherwise lose those rows in silence."""
        for name, (kind, spelling) in product(self.columns, _SPELLINGS.items()):
            if f"TRY_CAST(({_alias(name, self.schema)}) AS {kind})" in self.sql:  # as `_read_as` writes it
                connection.register("cells", pa.table({"c": table[name]}).__arrow_c_stream__())
                query = f"SELECT count(*), min(c) FROM cells WHERE c::TEXT <> '' AND TRY_CAST(c AS {kind}) IS NULL"
                ((count, example),) = connection.execute(query).fetchall()
                if count:
                    message = "The filter reads %s as %s. %s of its cells cannot be read so, and count as null: %.40r."
                    log.warning(message, name, spelling, f"{count:,}", example)


def parse_filter(text: str, schema: pa.Schema) -> Filter:
    """Raises UsageError unless `text` is a condition on the columns of `schema`."""
    with _connect(text, schema) as connection:
        writer = _Writer(schema)
        condition = writer.write(node := _condition(connection, text))
        if node["type"] == "COLUMN_REF" and condition.kind == _TEXT:  # a flag, such as `verified`
            condition = _Value(f"CAST(nullif({condition.sql}, '') AS {_TRUTH})", _TRUTH)
        if condition.kind != _TRUTH:
            raise _Refusal("it gives a value, not true or false")
    parsed = Filter(text, schema, tuple(writer.columns), condition.sql)
    parsed.mask(schema.empty_table())  # DuckDB checks the types
    return parsed


class _Refusal(Exception):
    """What is wrong with a filter."""


@contextmanager
def _connect(text: object, schema: pa.Schema) -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection for each use, since none survives a fork. What goes wrong with it becomes a UsageError."""
    try:
        with duckdb.connect(config=_CONFINED) as connection:
            connection.execute("SET enable_progress_bar = false")  # in a notebook it would print one
            yield connection
    except (_Refusal, duckdb.Error) as problem:
        cause = re.sub(r"^[\w ]+ Error: | when casting from source column \w+", "", str(problem).partition("\n")[0])
        shown = f"{text[:200]}..." if isinstance(text, str) and len(text) > 200 else text
        raise UsageError(
            f"The filter {shown!r} cannot be used: {cause[:600].rstrip('.')}. Give one SQL condition, such as "
            f"\"seconds < 20 and speaker <> 'ann'\". The columns are {', '.join(schema.names)}."
        ) from None


def _condition(connection: duckdb.DuckDBPyConnection, text: str) -> Node:
    if not isinstance(text, str) or re.search("[\0\ud800-\udfff]", text):
        raise _Refusal("it is not text")
    if len(text) > MOST_CHARACTERS:
        raise _Refusal(f"it is longer than {MOST_CHARACTERS:,} characters")
    # The parser copies x for each WHEN of `CASE x WHEN`, so a few of them inside one another would fill the memory.
    content = text.encode()
    words = [re.split(rb"\W", content[at : at + 5].lower())[0] for at, _ in duckdb.tokenize(text)]
    if any(word == b"case" and after != b"when" for word, after in zip(words, [*words[1:], b""], strict=False)):
        raise _Refusal("CASE is allowed only as CASE WHEN x = 1 THEN ...")

    def statements(condition: str) -> list[Node]:
        query = "SELECT json_serialize_sql(?, skip_null := true, skip_empty := true)"
        ((tree,),) = connection.execute(query, [f"SELECT 1 WHERE {condition}"]).fetchall()
        try:
            parsed = json.loads(tree, object_hook=_as_version_2 if duckdb.__version__.startswith("1.") else None)
        except RecursionError:
            raise _Refusal("it is nested too deeply") from None
        if parsed["error"]:
            raise _Refusal(f"{parsed['error_message'].splitlines()[0]} ({_QUOTING})")
        return [statement["node"] for statement in parsed["statements"]]

    (first, *others), (plain,) = statements(text), statements("true")
    if others or first | {"where_clause": None} != plain | {"where_clause": None}:
        raise _Refusal("it is more than a condition")
    return first["where_clause"]


def _as_version_2(node: Node) -> Node:
    """A node of DuckDB 1, which Airflow 3.3 pins, as DuckDB 2 spells it."""

    def constant(kind: str, text: object) -> Node:
        return {"type": "VALUE_CONSTANT", "literal": {"kind": kind, "text": str(text)}}

    match node:
        case {"class": "CONSTANT", "value": {"is_null": True}}:
            return constant("NULL_LITERAL", "")
        case {"class": "CONSTANT", "value": {"type": {"id": "VARCHAR"}} as value}:
            return constant("STRING", value.get("value", ""))
        case {"class": "CONSTANT", "value": {"type": kind, "value": int() | float() as number}}:
            return constant("NUMERIC", Decimal(str(number)).scaleb(-kind.get("type_info", {}).get("scale", 0)))
        case {"class": "CONSTANT"}:
            return constant("OTHER", "")
        case {"class": "CAST", "cast_type": kind}:
            sizes = [kind["type_info"][each] for each in ("width", "scale")] if kind["id"] == "DECIMAL" else []
            target = {"type_name": kind["id"], "children": [constant("INTEGER", each) for each in sizes]}
            return node | {"type_expr": target}
        case {"class": "FUNCTION"}:
            arguments = [{"expression": each, "name": each.get("alias")} for each in node.get("children", [])]
            return {key: value for key, value in node.items() if (key, value) != ("schema", "main")} | {
                "arguments": arguments
            }
    return node


class _Value(NamedTuple):
    sql: str
    kind: str
    constant: bool = False


def _alias(name: str, schema: pa.Schema) -> str:
    """A column's name in SQL. DuckDB would take two names that differ in case for one."""
    return f"c{schema.get_field_index(name)}"


def _read_as(kind: str, value: _Value) -> _Value:
    """Text in the data that is not of that kind is null. A constant is left for DuckDB to convert or refuse."""
    if value.kind != _TEXT or kind in (_TEXT, _OTHER):
        return value
    if value.constant:
        return _Value(f"CAST({value.sql} AS {kind})", kind)
    sql = f"TRY_CAST({value.sql} AS {kind})"
    # To DuckDB, NaN is the greatest of numbers. In a table it means that there is none.
    return _Value(f"(CASE WHEN NOT isnan({sql}) THEN {sql} END)" if kind == _NUMBER else sql, kind)


def _alike(values: Sequence[_Value]) -> tuple[list[str], str]:
    """The SQL of values that are compared with each other, and the kind that they then have."""
    kinds = [value.kind for value in values]
    kind = next((kind for kind in (_NUMBER, _TIME, _TRUTH, _TEXT) if kind in kinds), _OTHER)
    return [_read_as(kind, value).sql for value in values], kind


def _compare(left: _Value, sign: str, right: _Value) -> str:
    return f" {sign} ".join(_alike([left, right])[0])


class _Writer:
    """Writes a parsed expression as SQL, and notes the columns that it reads."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema, self._depth = schema, 0
        self.columns: dict[str, None] = {}

    def write(self, node: Node) -> _Value:
        self._depth += 1
        if self._depth > _MOST_DEPTH:
            raise _Refusal("it is nested too deeply")
        value = self._expression(node)
        self._depth -= 1
        # What DuckDB would evaluate twice is written twice, so this bounds the work for a row.
        if len(value.sql) > 2 * MOST_CHARACTERS:
            raise _Refusal("it is too complex")
        return value if value.constant else value._replace(sql=f"({value.sql})")

    def _all(self, nodes: Sequence[Node]) -> list[_Value]:
        return [self.write(node) for node in nodes]

    def _expression(self, node: Node) -> _Value:
        match kind := node["type"]:
            case "COLUMN_REF":
                return self._column(".".join(node["column_names"]))
            case "VALUE_CONSTANT":
                return _constant(node["literal"])
            case "CONJUNCTION_AND" | "CONJUNCTION_OR":
                parts = (_read_as(_TRUTH, value).sql for value in self._all(node["children"]))
                return _Value(f" {kind.removeprefix('CONJUNCTION_')} ".join(parts), _TRUTH)
            case _ if kind in _TESTS:
                return _Value(_TESTS[kind].format(self.write(node["children"][0]).sql), _TRUTH)
            case _ if kind in _COMPARISONS:
                return _Value(_compare(self.write(node["left"]), _COMPARISONS[kind], self.write(node["right"])), _TRUTH)
            case "COMPARE_BETWEEN":
                (value, low, high), _ = _alike(self._all([node["input"], node["lower"], node["upper"]]))
                return _Value(f"{value} >= {low} AND {value} <= {high}", _TRUTH)
            case "COMPARE_IN" | "COMPARE_NOT_IN":
                among = self._among(node["children"][0], node["children"][1:])
                return among._replace(sql=f"{'NOT ' * ('NOT' in kind)}{among.sql}")
            case "CASE_EXPR":
                return self._case(node)
            case "OPERATOR_CAST":
                return self._cast(node)
            case "OPERATOR_COALESCE":
                return _call("coalesce", self._all(node["children"]))
            case "FUNCTION" if "schema" not in node and "filter" not in node and not node["distinct"]:
                if any(each.get("name") for each in node.get("arguments", [])):
                    raise _Refusal("an argument may not be named")
                name, arguments = _known_function(node["function_name"].lower()), _arguments(node)
                if name == "contains" and len(arguments) == 2 and arguments[0].get("function_name") == "list_value":
                    # This is how `x in ['a', 'b']` is parsed, which a Python list in an f-string gives.
                    return self._among(arguments[1], _arguments(arguments[0]))
                return _call(name, self._all(arguments))
            case "SUBQUERY":
                raise _Refusal("a subquery is not allowed")
        raise _Refusal(f"an expression of the kind {kind} is not allowed")

    def _column(self, name: str) -> _Value:
        names = self._schema.names
        found = [name] if name in names else [each for each in names if each.casefold() == name.casefold()]
        if len(found) != 1:
            raise _Refusal(f"there is no column {name!r} (text goes in single quotes)")
        self.columns[found[0]] = None
        stored = self._schema.field(found[0]).type
        number = pa.types.is_integer(stored) or pa.types.is_floating(stored)
        kind = _NUMBER if number else _TRUTH if pa.types.is_boolean(stored) else _TEXT
        return _Value(_alias(found[0], self._schema), kind)

    def _among(self, item: Node, listed: Sequence[Node]) -> _Value:
        (value, *options), _ = _alike(self._all([item, *listed]))
        return _Value(f"{value} IN ({','.join(options)})" if options else "false", _TRUTH)

    def _case(self, node: Node) -> _Value:
        checks = node["case_checks"]
        tests = self._all([check["when_expr"] for check in checks])
        (*results, otherwise), kind = _alike(self._all([*(check["then_expr"] for check in checks), node["else_expr"]]))
        arms = " ".join(f"WHEN {test.sql} THEN {result}" for test, result in zip(tests, results, strict=True))
        return _Value(f"CASE {arms} ELSE {otherwise} END", kind)

    def _cast(self, node: Node) -> _Value:
        if (name := node["type_expr"]["type_name"].upper()) not in _CASTS:
            raise _Refusal(f"a cast may be to {', '.join(_CASTS)}, but not to {name}")
        sizes = ",".join(value.sql for value in self._all(node["type_expr"].get("children", [])))
        target = f"{name}({sizes})" if sizes else name
        value = self.write(node["child"])
        # An empty cell is null, and not a fault of the whole filter.
        sql = f"nullif({value.sql}, '')" if value.kind == _TEXT != _CASTS[name] else value.sql
        return _Value(f"{'TRY_' * node['try_cast']}CAST({sql} AS {target})", _CASTS[name])


def _arguments(call: Node) -> list[Node]:
    return [each["expression"] for each in call.get("arguments", [])]


def _constant(literal: Node) -> _Value:
    text = literal.get("text", "")
    match literal["kind"]:
        case "STRING":
            return _Value("'" + text.replace("'", "''") + "'", _TEXT, constant=True)
        case "INTEGER" | "NUMERIC":
            return _Value(text, _NUMBER, constant=True)
        case "BOOLEAN":
            return _Value(text, _TRUTH, constant=True)
        case "NULL_LITERAL":
            return _Value("NULL", _OTHER, constant=True)
    raise _Refusal("a constant may be only text, a number, true, false or null")


def _known_function(name: str) -> str:
    if name not in _FUNCTIONS and name not in _CHOICES:
        allowed = sorted(each for each in (*_FUNCTIONS, *_CHOICES) if each[0].isalpha() and "escape" not in each)
        raise _Refusal(f"the function {name} is not allowed. These are: {' '.join(allowed)}")
    return name


def _never_lengthens(pair: Sequence[_Value]) -> bool:
    """Replacements that lengthen a text, one inside another, would soon fill the memory."""
    sizes = [len(value.sql.replace("''", "'").encode()) for value in pair if value.constant and value.kind == _TEXT]
    return len(sizes) == 2 and sizes[1] <= sizes[0]


def _call(name: str, values: list[_Value]) -> _Value:
    if name == "nullif":
        if len(values) != 2:
            raise _Refusal("nullif takes two arguments")
        return _Value(
            f"CASE WHEN {_compare(values[0], '=', values[1])} THEN NULL ELSE {values[0].sql} END", values[0].kind
        )
    if name in _CHOICES:
        arguments, kind = _alike(values)
        return _Value(f"{name.replace('ifnull', 'coalesce')}({', '.join(arguments)})", kind)
    if name == "replace" and not _never_lengthens(values[1:]):
        raise _Refusal("replace takes a text and two constants, the second no longer than the first")
    if name in _ARITHMETIC.split():
        values = [_read_as(_NUMBER, value) for value in values]
    sql = f'"{name}"({", ".join(value.sql for value in values)})'
    if name in ("||", "concat") and len(sql) > _MOST_JOINED:
        raise _Refusal("it joins too much text")
    return _Value(sql, _FUNCTIONS[name])
