"""CSV that a spreadsheet opens without running a cell as a formula, and that reads back unchanged.

A text cell that starts with = + - @, a tab or a carriage return gets an apostrophe in front. So does one that
already starts with apostrophes before such a character, which makes the rule reversible.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_FORMULA = r"('*[=+\-@\t\r])"


def to_csv(names: Sequence[str], tables: Iterable[pa.Table]) -> Iterator[bytes]:
    """Yield a chunk for each table. The first starts with a header of these names."""
    header = ",".join(map(_header_cell, names)).encode() + b"\n"
    for table in tables:
        columns = [
            pc.replace_substring_regex(column, f"^{_FORMULA}", r"'\1") if _is_text(column.type) else column
            for column in table.columns
        ]
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.table(columns, names), sink, pyarrow.csv.WriteOptions(include_header=False))
        yield header + sink.getvalue()
        header = b""
    if header:
        yield header


def _header_cell(name: str) -> str:
    name = re.sub(f"^{_FORMULA}", r"'\1", name)
    return name if re.fullmatch(r"\w+", name) else '"' + name.replace('"', '""') + '"'


def restore(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the text that `to_csv` was given, from the cells that it wrote."""
    return pc.replace_substring_regex(column, f"^'{_FORMULA}", r"\1") if _is_text(column.type) else column


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)
