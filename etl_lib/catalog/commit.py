"""The commit of a writer that holds a lease."""

from collections.abc import Collection

from etl_lib.catalog import history
from etl_lib.catalog.files import DataFile
from etl_lib.catalog.leases import Lease
from etl_lib.catalog.verify import absent_files
from etl_lib.catalog.version import Draft
from etl_lib.errors import DataError


def commit_checked(lease: Lease, version: Draft, current_files: Collection[DataFile]) -> bool:
    """Commit, once it is certain that no expire has taken a file while the lease was lapsed.

    The current version's files need no check: expire always keeps those, and the commit fails if it is not current.
    """
    known = {file.path for file in current_files}

    def check() -> None:
        if absent := absent_files(lease.store, [file for file in version.files if file.path not in known]):
            raise DataError(
                f"{len(absent):,} files that version {version.number} needs are missing or cut short, such as "
                f"{lease.store.uri(absent[0])}. Nothing was published."
            )

    lease.guard(check)
    return history.commit(lease.store, version)
