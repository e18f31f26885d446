"""What keeps `make ui` going: backfills on SQLite, and services that die. No Airflow is started."""

import asyncio
import runpy
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import create_engine, text

from etl_lib.errors import SpeechEtlError
from speech_etl_airflow.sqlite import session_maker


def test_no_other_process_writes_between_a_backfills_read_and_its_write_or_sees_half_of_it(tmp_path):
    with closing(sqlite3.connect(tmp_path / "airflow.db", timeout=0, isolation_level=None)) as scheduler:
        scheduler.executescript("PRAGMA journal_mode=WAL; CREATE TABLE run (day)")
        with session_maker(engine := create_engine(f"sqlite:///{tmp_path}/airflow.db"))() as session:
            for day in range(2):
                with session.begin_nested():
                    session.execute(text("SELECT * FROM run")).all()
                    with pytest.raises(sqlite3.OperationalError, match="locked"):
                        scheduler.execute("INSERT INTO run VALUES (9)")
                    session.execute(text(f"INSERT INTO run VALUES ({day})"))
                assert scheduler.execute("SELECT * FROM run").fetchall() == []
            session.commit()
        engine.dispose()
        assert scheduler.execute("SELECT * FROM run").fetchall() == [(0,), (1,)]


def test_an_event_loop_waits_less_for_a_lock_than_a_thread_does(tmp_path):
    def wait():
        with session_maker(engine := create_engine(f"sqlite:///{tmp_path}/airflow.db"))() as session:
            milliseconds = session.scalar(text("PRAGMA busy_timeout"))
        engine.dispose()
        return milliseconds

    async def in_a_loop():
        return wait()

    assert (asyncio.run(in_a_loop()), wait()) == (5_000, 30_000)


def test_a_service_that_dies_is_explained_and_started_again_but_not_for_ever(tmp_path, capsys):
    ui = runpy.run_path(str(Path(__file__).parents[2] / "scripts/ui.py"))
    ui["AIRFLOW"][:] = [sys.executable, "-c", "raise OSError('the disk is full')"]
    service = ui["Service"](tmp_path, {}, "scheduler")
    for _ in range(ui["MOST_DEATHS"] - 1):
        service.process.wait()
        service.revive()
        assert "scheduler has stopped: OSError: the disk is full. See " in capsys.readouterr().err
    service.process.wait()
    with pytest.raises(SpeechEtlError, match="the rest of Airflow is being stopped"):
        service.revive()
