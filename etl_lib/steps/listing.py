"""One partition as its source holds it now, and how to tell cheaply that it is as it was."""

import logging
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.catalog.columns import among, equals, flags
from etl_lib.corpora.corpus import ROWS, Corpus
from etl_lib.corpora.read import read_tree
from etl_lib.corpora.tree import Tree, list_source
from etl_lib.settings import SourceSettings
from etl_lib.steps.receipts import digest
from etl_lib.storage import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    source: str
    dated: bool
    settings: SourceSettings
    corpus: Corpus
    rows: pa.Table  # sorted by id
    digest: str  # of the rows
    receipt: str | None  # the path of an empty file that, once written, says that these files give these rows


def list_files(dataset: Store, source: str, settings: SourceSettings) -> Tree:
    log.info("Listing %s", source)
    return list_source(source, settings, ignore=dataset.root)


def read_listing(tree: Tree, source: str, dated: bool) -> Listing:
    corpus = read_tree(tree) or Corpus("none", source, None, iter(()))
    rows = pa.concat_tables(list(corpus.rows) or [ROWS.empty_table()]).combine_chunks()
    # Without the origins, so that saving a table again with its rows in another order is no change.
    rows_digest = digest(rows.drop_columns("origin"))
    receipt = _receipt(tree, rows_digest)
    if receipt and not _holds_its_audio(tree, corpus.layout, rows):
        receipt = None
    return Listing(source, dated, tree.settings, corpus, rows, rows_digest, receipt)


def is_known_listing(dataset: Store, tree: Tree, rows_digest: str) -> bool:
    """Whether an earlier run read these very files and got these rows, which saves a request for each transcript."""
    receipt = _receipt(tree, rows_digest)
    return receipt is not None and dataset.size(receipt) is not None


def _receipt(tree: Tree, rows_digest: str) -> str | None:
    # Only on GCS: an equal generation proves equal content, and an equal mtime does not.
    if not tree.prefix.startswith("gs://") or tree.list_file:
        return None
    return f"receipts/{digest(tree.files.sort_by('path'), tree.prefix, tree.settings, rows_digest)}.listing"


def _holds_its_audio(tree: Tree, layout: str, rows: pa.Table) -> bool:
    """Whether the rows depend on no file but those that the receipt names."""
    inside = pc.utf8_slice_codeunits(rows["audio"], len(tree.prefix))
    below = flags(pc.starts_with(rows["audio"], tree.prefix)) & ~among(inside, tree.junk["path"])
    if layout not in ("librispeech", "sidecar"):
        # Audio that a manifest names and that is absent may yet turn up in a hidden folder, or above the source.
        below &= flags(pc.greater_equal(rows["size"], 0))
    return bool((below | equals(rows["audio"], "")).all())
