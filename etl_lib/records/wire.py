"""As much of protobuf's wire format as Example and SequenceExample use, for one message at a time.

The protobuf package takes 45 times as long to encode 10 s of features and, before version 7, 100 times to decode them.
"""

from etl_lib.storage import Bytes

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5  # the wire types, which are a tag's low three bits
LONGEST_VARINT = 10


def tag(number: int, wire_type: int = DELIMITED) -> int:
    return number << 3 | wire_type


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def field(field_tag: int, chunks: list[Bytes]) -> list[Bytes]:
    return [varint(field_tag) + varint(sum(map(len, chunks))), *chunks]


def fields(message: memoryview) -> list[tuple[int, memoryview]]:
    """Return each field's tag and raw bytes. Raises ValueError or IndexError."""
    found, at, size = [], 0, len(message)
    while at < size:
        field_tag, length = message[at], message[at + 1]
        if field_tag & 0x87 == DELIMITED and length < 128:  # nearly every field, so spare it two calls
            at += 2
        else:
            field_tag, at = _read_varint(message, at)
            wire_type = field_tag & 7
            if wire_type == DELIMITED:
                length, at = _read_varint(message, at)
            elif wire_type == VARINT:
                length = _read_varint(message, at)[1] - at
            elif wire_type in (FIXED32, FIXED64):
                length = 4 if wire_type == FIXED32 else 8
            else:
                raise ValueError("an unknown wire type")
        if at + length > size or not 8 <= field_tag < 2**32:
            raise ValueError("a field runs past its message, or has no valid number")
        found.append((field_tag, message[at : at + length]))
        at += length
    return found


def read_varints(packed: Bytes) -> list[int]:
    """Return the unsigned values of a packed run. Raises ValueError or IndexError."""
    values, at = [], 0
    while at < len(packed):
        value, at = _read_varint(packed, at)
        values.append(value)
    return values


def _read_varint(data: Bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 127:
        value, shift, at = value | (byte & 127) << shift, shift + 7, at + 1
        if shift == 7 * LONGEST_VARINT:
            raise ValueError("a varint of more than ten bytes")
    return (value | byte << shift) & 0xFFFF_FFFF_FFFF_FFFF, at + 1
