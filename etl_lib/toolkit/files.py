"""Record files that a user names by pattern."""

import os
from collections.abc import Iterable

from etl_lib.errors import UsageError
from etl_lib.storage.patterns import expand
from etl_lib.toolkit.schema import SUFFIX

Path = str | os.PathLike[str]
Patterns = Path | Iterable[Path]


def find_records(patterns: Patterns) -> list[str]:
    """Return the URIs that match, each once: by pattern and then by name."""
    uris: list[str] = []
    for pattern in [patterns] if isinstance(patterns, str | os.PathLike) else patterns:
        if not (found := [uri for uri in expand(os.fspath(pattern)) if not _is_beside_records(uri, pattern)]):
            raise UsageError(f"No file matches {pattern}. Give a file, or a pattern such as folder/*.tfrecord.")
        uris += found
    if not uris:
        raise UsageError("The list of files is empty.")
    return list(dict.fromkeys(uris))


def _is_beside_records(uri: str, pattern: Path) -> bool:
    """Tell whether it is one of our schemas, or a hidden file, which a shell's `*` skips too: `.DS_Store`, Hadoop's
    `.part-0.crc`.
    """
    hidden = os.path.basename(uri).startswith(".") and not os.path.basename(pattern).startswith(".")
    return hidden or uri.endswith(SUFFIX)
