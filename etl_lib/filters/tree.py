"""A filter's text as DuckDB's parse tree, the same under each version of DuckDB that we allow."""

import json
import re
from decimal import Decimal
from itertools import pairwise
from typing import Any

import duckdb

MOST_CHARACTERS = 100_000

Node = dict[str, Any]

_IS_VERSION_1 = duckdb.__version__.startswith("1.")
_QUOTING = "a column whose name has a space, or is a keyword such as end or group, goes in double quotes"
# DuckDB 1 parses `~` as SIMILAR TO, which must match all of a text. With `@` after it, it stays an operator to look up.
_SEARCH = re.compile(rb"!?~(?![~*])")


class Refusal(Exception):
    """This says what is wrong with a filter."""


class UnknownColumn(Refusal):
    def __init__(self, name: str) -> None:
        super().__init__(f"there is no column {name!r} (text goes in single quotes)")
        self.name = name


def parse_condition(connection: duckdb.DuckDBPyConnection, text: str) -> Node:
    if not isinstance(text, str) or re.search("[\0\ud800-\udfff]", text):
        raise Refusal("it is not text")
    if len(text) > MOST_CHARACTERS:
        raise Refusal(f"it is longer than {MOST_CHARACTERS:,} characters")
    # The parser copies x for each WHEN of `CASE x WHEN`, so a few of them inside one another would fill the memory.
    content, starts = text.encode(), [at for at, _ in duckdb.tokenize(text)]
    words = [re.split(rb"\W", content[at : at + 5].lower())[0] for at in starts]
    if any(word == b"case" and after != b"when" for word, after in zip(words, [*words[1:], b""], strict=False)):
        raise Refusal("CASE is allowed only as CASE WHEN x = 1 THEN ...")
    if _IS_VERSION_1:
        ends = [match.end() for at in starts if (match := _SEARCH.match(content, at))]
        text = b"@ ".join(content[start:end] for start, end in pairwise([0, *ends, None])).decode()

    def statements(condition: str) -> list[Node]:
        query = "SELECT json_serialize_sql(?, skip_null := true, skip_empty := true)"
        ((tree,),) = connection.execute(query, [f"SELECT 1 WHERE {condition}"]).fetchall()
        try:
            parsed = json.loads(tree, object_hook=_as_version_2 if _IS_VERSION_1 else None)
        except RecursionError:
            raise Refusal("it is nested too deeply") from None
        if parsed["error"]:
            raise Refusal(f"{parsed['error_message'].splitlines()[0]} ({_QUOTING})")
        return [statement["node"] for statement in parsed["statements"]]

    (first, *others), (plain,) = statements(text), statements("true")
    if others or first | {"where_clause": None} != plain | {"where_clause": None}:
        raise Refusal("it is more than a condition")
    return first["where_clause"]


def _as_version_2(node: Node) -> Any:
    """Respell a node of DuckDB 1, which Airflow 3.3 pins, as DuckDB 2 has it."""

    def constant(kind: str, text: object) -> Node:
        return {"type": "VALUE_CONSTANT", "literal": {"kind": kind, "text": str(text)}}

    match node:
        case {"class": "CONSTANT", "value": {"is_null": True}}:
            return constant("NULL_LITERAL", "")
        case {"class": "CONSTANT", "value": {"type": {"id": "VARCHAR"}} as value}:
            return constant("STRING", value.get("value", ""))
        case {"class": "CONSTANT", "value": {"value": bool() as truth}}:
            return constant("BOOLEAN", truth)
        case {"class": "CONSTANT", "value": {"type": kind, "value": int() | float() as number}}:
            scale = kind.get("type_info", {}).get("scale", 0)
            return constant("NUMERIC", Decimal(f"{number}e-{scale}") if scale else number)
        case {"upper": int() as upper, "lower": int() as lower}:  # an integer of 128 bits
            return (upper << 64) + lower
        case {"class": "CONSTANT"}:
            return constant("OTHER", "")
        case {"class": "CAST", "cast_type": kind}:
            sizes = [kind["type_info"][key] for key in ("width", "scale")] if kind["id"] == "DECIMAL" else []
            target = {"type_name": kind["id"], "children": [constant("INTEGER", size) for size in sizes]}
            return node | {"type_expr": target}
        case {"class": "FUNCTION", "function_name": "~@" | "!~@" | "~*" | "!~*" as name, "children": children}:
            options = [constant("STRING", "i")] * name.endswith("*")
            search = _as_version_2(node | {"function_name": "regexp_matches", "children": children + options})
            return {"type": "OPERATOR_NOT", "children": [search]} if name.startswith("!") else search
        case {"class": "FUNCTION"}:
            arguments = [{"expression": child, "name": child.get("alias")} for child in node.get("children", [])]
            return {key: value for key, value in node.items() if (key, value) != ("schema", "main")} | {
                "arguments": arguments
            }
    return node
