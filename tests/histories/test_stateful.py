"""Random histories on real files, held against a plain model after each move.

SPEECH_ETL_HISTORIES=500 tries more of them. A failure prints the moves that led to it.
"""

import os
from random import Random

import pytest

from tests.histories import moves
from tests.histories.world import World

MOVES_IN_A_HISTORY = 40


@pytest.mark.parametrize("seed", range(int(os.environ.get("SPEECH_ETL_HISTORIES", 6))))
def test_no_history_loses_doubles_or_brings_back_data(seed, tmp_path, monkeypatch):
    if seed % 2:  # as in a large dataset: several parts a partition, and keys that are not loaded whole
        monkeypatch.setattr("etl_lib.catalog.cutting.PART_ROWS", 6)
        monkeypatch.setattr("etl_lib.checks.review._LOADED_ROWS", 0)
    world = World(tmp_path, Random(seed))
    drawn = [moves.draw(world, moves.MOVES) for _ in range(MOVES_IN_A_HISTORY)]
    try:
        for move in (moves.begin, *drawn, moves.recover):
            move(world)
            world.check()
    finally:
        print("\n".join(world.diary))
