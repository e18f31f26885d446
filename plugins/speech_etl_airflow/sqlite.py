"""Lets Airflow create a backfill on SQLite while its scheduler runs. `make ui` names `session_maker` in its settings.

Airflow creates each run of a backfill in a savepoint, which reads and then writes. Python's driver has begun no
transaction by then, so the savepoint holds no lock, and SQLite refuses its write at once if another process has written
since its read. The API then answers 503 and deletes the runs that it has made so far. But each of those was committed
with its savepoint, and a scheduler that has loaded one dies, with a StaleDataError or an ObjectDeletedError.
"""

import asyncio

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import sessionmaker

_WAIT_MS = 30_000  # a year's backfill is one transaction, which the other processes must wait for
# The driver's default. The API server writes its audit log from its event loop, and the request that has the lock may
# need that loop to commit. Until the wait ends, no request is answered.
_WAIT_IN_EVENT_LOOP_MS = 5_000


def session_maker(engine: Engine) -> sessionmaker:
    """Return Airflow's own kind of session, whose savepoints lie in a transaction that has the write lock."""

    @event.listens_for(engine, "begin")
    def wait_for_locks(connection: Connection) -> None:
        connection.connection.execute(f"PRAGMA busy_timeout = {_wait_ms()}")

    @event.listens_for(engine, "savepoint")
    def lock_first(connection: Connection, _: object) -> None:
        if not connection.connection.in_transaction:
            connection.exec_driver_sql("BEGIN IMMEDIATE")

    return sessionmaker(engine, autoflush=False, expire_on_commit=False)


def _wait_ms() -> int:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return _WAIT_MS
    return _WAIT_IN_EVENT_LOOP_MS
