"""Writes TensorBoard's event files without TensorFlow.

Each call makes a file: an object cannot be appended to.
"""

import struct
import time
from collections.abc import Mapping

from etl_lib.records.framing import frame
from etl_lib.records.wire import FIXED32, FIXED64, VARINT, field, tag, varint
from etl_lib.storage import Bytes, Store

_WALL_TIME, _STEP, _FILE_VERSION, _SUMMARY = tag(1, FIXED64), tag(2, VARINT), tag(3), tag(5)  # of an Event
_VALUE = tag(1)  # of a Summary
_NAME, _NUMBER = tag(1), tag(2, FIXED32)  # of its values


def write_scalars(output: Store, step: int, scalars: Mapping[str, float]) -> None:
    now = varint(_WALL_TIME) + struct.pack("<d", time.time())
    values: list[Bytes] = []
    for name, number in scalars.items():
        values += field(_VALUE, [*field(_NAME, [name.encode()]), varint(_NUMBER) + struct.pack("<f", number)])
    header = frame([now, *field(_FILE_VERSION, [b"brain.Event:2"])])
    event = frame([now, varint(_STEP) + varint(step), *field(_SUMMARY, values)])
    # TensorBoard reads files in the order of their names. A resumed job replaces the file of a step that it repeats.
    output.write(f"logs/events.out.tfevents.{step:010d}", *header, *event)
