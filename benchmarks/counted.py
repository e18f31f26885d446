"""`speech-etl`, which ends by printing the bytes that it wrote to each of a local dataset's folders, as JSON."""

import atexit
import json
import os
from collections import Counter

from etl_lib.storage.folder import FolderStore


def count_writes() -> Counter:
    written, write = Counter(), FolderStore._write

    def counting(store, path, *arguments, **options):
        write(store, path, *arguments, **options)
        written[path.partition("/")[0]] += os.path.getsize(store.uri(path))

    FolderStore._write = counting
    return written


if __name__ == "__main__":
    from etl_lib.cli import main

    written = count_writes()
    atexit.register(lambda: print(json.dumps(written)))
    main()
