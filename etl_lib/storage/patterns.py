"""File patterns, for where no shell expands them."""

import re
from fnmatch import fnmatchcase

from etl_lib.storage import absolute, open_store


def expand(pattern: str) -> list[str]:
    """Return the sorted URIs of the files that match.

    `*`, `?` and `[]` stay within one level; a file of that name wins.
    """
    uri = absolute(pattern)
    if open_store(uri).size("") is not None:
        return [uri]
    if not (wildcard := re.search(r"[*?\[]", uri)):
        return []
    cut = uri.rfind("/", 0, wildcard.start()) + 1
    store, levels = open_store(uri[:cut]), uri[cut:].split("/")
    return sorted(
        store.uri(path)
        for path in store.files(recursive=len(levels) > 1)["path"].to_pylist()
        if len(names := path.split("/")) == len(levels) and all(map(fnmatchcase, names, levels))
    )
