import re
from dataclasses import replace

import pyarrow as pa
import pytest

from etl_lib.arrow import TEXT
from etl_lib.schema.kept import stored_name
from etl_lib.schema.rows import ROWS
from etl_lib.settings import SourceSettings
from etl_lib.sources.read import read_corpus
from etl_lib.storage import open_store


class Source:
    """A source of small files. Reading a corpus opens no audio, so any bytes serve for it."""

    def __init__(self, root):
        self.root, self.store = str(root), open_store(root)

    def write(self, files, *audio):
        for path, content in {**dict.fromkeys(audio, b"audio"), **files}.items():
            self.store.write(path, content.encode() if isinstance(content, str) else content)
        return self

    def corpus(self, below="", ignore=None, **settings):
        """The corpus, with its rows as one table."""
        corpus = read_corpus(self.store.uri(below), SourceSettings(**settings), ignore)
        rows = pa.concat_tables(list(corpus.rows) or [ROWS.empty_table()])
        assert rows.schema == pa.schema([*ROWS, *((stored_name(name), TEXT) for name in corpus.columns)])
        assert rows["id"].to_pylist() == sorted(rows["id"].to_pylist())
        assert not any(column.null_count for column in rows.columns)
        return replace(corpus, rows=rows)

    def passed_over(self, below="", **settings):
        return "\n".join(notice.message for notice in self.corpus(below, **settings).account.notices)

    def cells(self, names, below="", **settings):
        """A tuple for each row, by file and line, with audio paths relative to the root; of one column, its cells."""
        rows = self.corpus(below, **settings).rows.to_pylist()
        rows.sort(key=lambda row: re.sub(r"\d+$", lambda line: line[0].zfill(9), row["origin"]))
        for row in rows:
            row |= {"audio": row["audio"].removeprefix(f"{self.root}/"), "text": row["raw_text"]}
            row |= {"split": row["own_split"], "reason": row["source_reason"], "detail": row["source_detail"]}
        return [tuple(row[name] for name in names.split()) if " " in names else row[names] for row in rows]


@pytest.fixture(scope="session")
def source_at():
    return Source


@pytest.fixture
def source(tmp_path):
    return Source(tmp_path / "corpus")
