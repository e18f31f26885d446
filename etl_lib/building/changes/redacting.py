"""`text.redact`: taking words out of a source's rows before anything of them is stored."""

from collections.abc import Sequence

import pyarrow as pa

from etl_lib.arrow import TEXT, codes, with_columns
from etl_lib.schema.kept import kept_in
from etl_lib.text.patterns import rewriter


def redacted(rows: pa.Table, rules: Sequence[tuple[str, str]]) -> pa.Table:
    """The rows with the rules applied, whatever the case, to each column that can hold a transcript's words."""
    if not rules:
        return rows
    rewrite = rewriter([(f"(?i){pattern}", replacement) for pattern, replacement in rules], "text.redact")
    columns = {}
    for name in ("raw_text", "source_detail", *kept_in(rows)):
        which, values = codes(rows[name])
        columns[name] = pa.array([value and rewrite(value) for value in values], TEXT).take(which)
    return with_columns(rows, pa.table(columns))
