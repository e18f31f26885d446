"""Writes the Python files that give Airflow a DAG for each corpus YAML file beside them."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from etl_lib.storage import Store

TEMPLATES = Path(__file__).parent / "templates"
# Each file's template and purpose. Airflow stops every DAG of a file that raises, so errors come from a file with none.
DAG_FILES = {
    "speech_etl_corpora.py": ("corpora.py.txt", "makes a DAG of each YAML file beside it"),
    "speech_etl_check.py": ("check.py.txt", "shows a broken YAML file as an import error"),
}


def write_dag_file(folder: "Store") -> list[str]:
    """Write the DAG files, and return the names of those written.

    One that is there stays, since the user may have changed it.
    """
    absent = [name for name in DAG_FILES if folder.size(name) is None]
    for name in absent:
        folder.write(name, (TEMPLATES / DAG_FILES[name][0]).read_bytes())
    return absent
