"""Writing a parsed filter out again as SQL, from the few kinds of expression that are allowed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import pyarrow as pa

from etl_lib.filters.tree import MOST_CHARACTERS, Node, Refusal, UnknownColumn
from etl_lib.filters.values import (
    NUMBER,
    OTHER,
    TEXT,
    TIME,
    TRUTH,
    Value,
    as_integer,
    cast,
    common_kind,
    compared,
    read_as,
)

_MOST_DEPTH = 50
_MOST_JOINED = 500  # characters of SQL that join texts: each part of it may add a whole transcript to every row
_CASTS = {
    **dict.fromkeys(["VARCHAR", "TEXT", "STRING"], TEXT),
    **dict.fromkeys(["DOUBLE", "FLOAT", "REAL", "DECIMAL", "NUMERIC", "INT", "INTEGER", "BIGINT"], NUMBER),
    **dict.fromkeys(["BOOLEAN", "BOOL"], TRUTH),
    **dict.fromkeys(["DATE", "TIMESTAMP"], TIME),
}
_PARTIAL = "/ // % ^ ** exp ln log log10 log2 mod pow power sqrt"  # these have no result for some numbers
_ARITHMETIC = f"+ - * abs ceil floor round sign {_PARTIAL}"
_RESULTS = {
    NUMBER: f"{_ARITHMETIC} array_length char_length instr len length position strlen strpos",
    TEXT: "|| concat left lower ltrim regexp_extract replace right rtrim split_part strip_accents substr substring "
    "trim upper",
    TRUTH: "~~ !~~ ~~* !~~* ~~~ ^@ like_escape not_like_escape ilike_escape not_ilike_escape "
    "contains ends_with prefix regexp_full_match regexp_matches starts_with suffix",
    OTHER: "split str_split string_split",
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


def alias(name: str, schema: pa.Schema) -> str:
    """Return a column's name in SQL. DuckDB would take two names that differ in case for one."""
    return f"c{schema.get_field_index(name)}"


class Writer:
    """This writes a parsed expression as SQL, and notes the columns that it reads, and as what.

    `is null` is true of an empty cell in a column that is read as another kind, even further on. So a filter is written
    twice, and the second writer is given the `readings` of the first.
    """

    def __init__(self, schema: pa.Schema, known: Mapping[str, set[str]] | None = None) -> None:
        self._schema, self._depth, self._known = schema, 0, known or {}
        self.columns: dict[str, None] = {}
        # By column of text, the kinds that its cells are read as. It has none if only a function's result is.
        self.readings: dict[str, set[str]] = defaultdict(set)

    def write(self, node: Node) -> Value:
        self._depth += 1
        if self._depth > _MOST_DEPTH:
            raise Refusal("it is nested too deeply")
        value = self._expression(node)
        self._depth -= 1
        # What DuckDB would evaluate twice is written twice, so this bounds the work for a row.
        if len(value.sql) + len(value.integer or "") > 3 * MOST_CHARACTERS:
            raise Refusal("it is too complex")
        return value if value.constant else value._replace(sql=f"({value.sql})")

    def _all(self, nodes: Sequence[Node]) -> list[Value]:
        return [self.write(node) for node in nodes]

    def _read_as(self, kind: str, value: Value) -> Value:
        if value.column and kind not in (TEXT, OTHER):
            self.readings[value.column].update([kind] * self._is_column(value))
        return read_as(kind, value)

    def _is_column(self, value: Value) -> bool:
        return value.column is not None and value.sql == f"({alias(value.column, self._schema)})"

    def _alike(self, values: Sequence[Value]) -> list[Value]:
        """Convert values that are compared with each other to one kind."""
        kind = common_kind(values)
        return [self._read_as(kind, value) for value in values]

    def _expression(self, node: Node) -> Value:
        match kind := node["type"]:
            case "COLUMN_REF":
                return self._column(".".join(node["column_names"]))
            case "VALUE_CONSTANT":
                return _constant(node["literal"])
            case "CONJUNCTION_AND" | "CONJUNCTION_OR":
                operands = (self._read_as(TRUTH, value).sql for value in self._all(node["children"]))
                return Value(f" {kind.removeprefix('CONJUNCTION_')} ".join(operands), TRUTH)
            case "OPERATOR_NOT":
                return Value(f"NOT {self._read_as(TRUTH, self.write(node['children'][0])).sql}", TRUTH)
            case "OPERATOR_IS_NULL" | "OPERATOR_IS_NOT_NULL":
                return self._is_null(self.write(node["children"][0]), negated="NOT" in kind)
            case _ if kind in _COMPARISONS:
                return self._compare(self.write(node["left"]), _COMPARISONS[kind], self.write(node["right"]))
            case "COMPARE_BETWEEN":
                values = self._alike(self._all([node["input"], node["lower"], node["upper"]]))
                return Value(compared(values, "{0} >= {1} AND {0} <= {2}".format, is_ordering=True), TRUTH)
            case "COMPARE_IN" | "COMPARE_NOT_IN":
                among = self._among(node["children"][0], node["children"][1:])
                return among._replace(sql=f"{'NOT ' * ('NOT' in kind)}{among.sql}")
            case "CASE_EXPR":
                return self._case(node)
            case "OPERATOR_CAST":
                return self._cast(node)
            case "OPERATOR_COALESCE":
                return self._call("coalesce", self._all(node["children"]))
            case "FUNCTION" if "schema" not in node and "filter" not in node and not node["distinct"]:
                if any(argument.get("name") for argument in node.get("arguments", [])):
                    raise Refusal("an argument may not be named")
                name, arguments = _known_function(node["function_name"].lower()), _arguments(node)
                if name == "contains" and len(arguments) == 2 and arguments[0].get("function_name") == "list_value":
                    # This is how `x in ['a', 'b']` is parsed, which a Python list in an f-string gives.
                    return self._among(arguments[1], _arguments(arguments[0]))
                return self._call(name, self._all(arguments))
            case "SUBQUERY":
                raise Refusal("a subquery is not allowed")
        raise Refusal(f"an expression of the kind {kind} is not allowed")

    def _column(self, name: str) -> Value:
        names = self._schema.names
        found = [name] if name in names else [other for other in names if other.casefold() == name.casefold()]
        if len(found) != 1:
            raise UnknownColumn(name)
        self.columns[found[0]] = None
        stored, sql = self._schema.field(found[0]).type, alias(found[0], self._schema)
        if pa.types.is_integer(stored) or pa.types.is_floating(stored):
            return Value(sql, NUMBER)
        return Value(sql, TRUTH) if pa.types.is_boolean(stored) else Value(sql, TEXT, column=found[0])

    def _is_null(self, value: Value, negated: bool) -> Value:
        """Write a test for null.

        A cell that cannot be read passes both tests, so `age is not null and age < 18` has no answer for `17,5`.
        """
        if value.column is None or value.column not in self._known or not self._is_column(value):
            return Value(f"{value.sql} IS {'NOT ' * negated}NULL", TRUTH)
        filled = f"coalesce(trim({value.sql}) <> '', false)"
        unread = (f" OR {read_as(kind, value).sql} IS NULL" for kind in sorted(self._known[value.column]))
        return Value(filled if negated else f"NOT {filled}{''.join(unread)}", TRUTH)

    def _compare(self, left: Value, sign: str, right: Value) -> Value:
        test, is_ordering = f"({{}} {sign} {{}})".format, sign in ("<", ">", "<=", ">=")
        return Value(compared(self._alike([left, right]), test, is_ordering, "DISTINCT" in sign), TRUTH)

    def _among(self, item: Node, listed: Sequence[Node]) -> Value:
        values = self._alike(self._all([item, *listed]))
        sql = compared(values, lambda value, *options: f"{value} IN ({','.join(options)})", is_ordering=False)
        return Value(sql if listed else "false", TRUTH)

    def _case(self, node: Node) -> Value:
        checks = node["case_checks"]
        tests = [self._read_as(TRUTH, test) for test in self._all([check["when_expr"] for check in checks])]
        *results, last = values = self._alike(self._all([*(check["then_expr"] for check in checks), node["else_expr"]]))
        arms = " ".join(f"WHEN {test.sql} THEN {result.sql}" for test, result in zip(tests, results, strict=True))
        return Value(f"CASE {arms} ELSE {last.sql} END", common_kind(values))

    def _cast(self, node: Node) -> Value:
        if (name := node["type_expr"]["type_name"].upper()) not in _CASTS:
            raise Refusal(f"a cast may be to {', '.join(_CASTS)}, but not to {name}")
        sizes = ",".join(value.sql for value in self._all(node["type_expr"].get("children", [])))
        target, value = f"{name}({sizes})" if sizes else name, self.write(node["child"])
        sql, kind = value.sql, _CASTS[name]
        if value.kind == TEXT != kind:
            if value.column:
                self.readings.setdefault(value.column, set())
            sql = f"nullif({sql}, '')"  # an empty cell is null, and not a fault of the whole filter
            sql = cast(TIME, sql, node["try_cast"]) if kind == TIME else sql
        return Value(f"{'TRY_' * node['try_cast']}CAST({sql} AS {target})", kind)

    def _call(self, name: str, values: list[Value]) -> Value:
        if name == "nullif":
            if len(values) != 2:
                raise Refusal("nullif takes two arguments")
            equal = self._compare(values[0], "=", values[1]).sql
            return Value(f"CASE WHEN {equal} THEN NULL ELSE {values[0].sql} END", values[0].kind)
        if name in _CHOICES:
            name, values = name.replace("ifnull", "coalesce"), self._alike(values)
            sql = f"{name}({', '.join(value.sql for value in values)})"
            return Value(sql, common_kind(values), integer=values[0].integer if values and name == "coalesce" else None)
        if name in _ARITHMETIC.split():
            return _arithmetic(name, [self._read_as(NUMBER, value) for value in values])
        if name == "replace" and not _never_lengthens(values[1:]):
            raise Refusal("replace takes a text and two constants, the second no longer than the first")
        sql = f'"{name}"({", ".join(value.sql for value in values)})'
        if name in ("||", "concat") and len(sql) > _MOST_JOINED:
            raise Refusal("it joins too much text")
        return Value(sql, _FUNCTIONS[name], column=values[0].column if values and _FUNCTIONS[name] == TEXT else None)


def _arithmetic(name: str, values: list[Value]) -> Value:
    sql = f'"{name}"({", ".join(value.sql for value in values)})'
    if name in _PARTIAL.split():
        # Where there is no result, one DuckDB fails and another gives NaN or infinity. It is null with both.
        sql = f"list_filter([TRY({sql})], lambda x: isfinite(x))[1]"
    if name in ("%", "mod") and len(values) == 2 and values[0].integer:
        sql = f"coalesce(TRY({values[0].integer} % {as_integer(values[1])}), {sql})"
    return Value(sql, NUMBER)


def _arguments(call: Node) -> list[Node]:
    return [argument["expression"] for argument in call.get("arguments", [])]


def _constant(literal: Node) -> Value:
    text = literal.get("text", "")
    match literal["kind"]:
        case "STRING":
            return Value("'" + text.replace("'", "''") + "'", TEXT, constant=True)
        case "INTEGER" | "NUMERIC":
            return Value(text, NUMBER, constant=True)
        case "BOOLEAN":
            return Value(text, TRUTH, constant=True)
        case "NULL_LITERAL":
            return Value("NULL", OTHER, constant=True)
    raise Refusal("a constant may be only text, a number, true, false or null")


def _known_function(name: str) -> str:
    if name not in _FUNCTIONS and name not in _CHOICES:
        allowed = sorted(
            function for function in (*_FUNCTIONS, *_CHOICES) if function[0].isalpha() and "escape" not in function
        )
        raise Refusal(f"the function {name} is not allowed. These are: {' '.join(allowed)}")
    return name


def _never_lengthens(pair: Sequence[Value]) -> bool:
    """Check that a replacement cannot lengthen its text.

    Replacements that lengthen a text, one inside another, would soon fill the memory.
    """
    sizes = [len(value.sql.replace("''", "'").encode()) for value in pair if value.constant and value.kind == TEXT]
    return len(sizes) == 2 and sizes[1] <= sizes[0]
