"""16-bit mono FLAC in memory: the form in which a record holds its samples."""

import io

import numpy as np

_STARTS = (b"fLaC\0\0\0\x22", b"fLaC\x80\0\0\x22")  # the 34 bytes of STREAMINFO, with or without further metadata
_INFO_END = 42
_LEVEL = 0.25  # FLAC's level 2: on speech 2% larger than its default, and a third quicker to decode


def describe(content: bytes | np.ndarray) -> tuple[int, int] | None:
    """Return the rate and the number of samples that a 16-bit mono FLAC states. Return None for any other file."""
    start = bytes(content[:_INFO_END])
    info = int.from_bytes(start[18:26], "big")
    channels, bits = (info >> 41 & 7) + 1, (info >> 36 & 31) + 1
    return (info >> 44, info & (2**36 - 1)) if start.startswith(_STARTS) and (channels, bits) == (1, 16) else None


def decode_into(content: bytes | np.ndarray, samples: np.ndarray) -> bool:
    """Fill `samples`: as they are if it is int16, from -1 to 1 if float32. Return False if too few could be decoded.

    This is dr_flac, which takes half of libsndfile's time and lets other threads run.
    """
    from miniaudio import ffi, lib

    source = ffi.from_buffer(content)
    if not (decoder := lib.ma_dr_flac_open_memory(source, len(source), ffi.NULL)):
        return False
    try:
        if decoder.channels != 1:  # it would write past the end of `samples`
            return False
        if samples.dtype == np.int16:
            decoded = lib.ma_dr_flac_read_pcm_frames_s16(decoder, len(samples), ffi.from_buffer("short[]", samples))
        else:
            decoded = lib.ma_dr_flac_read_pcm_frames_f32(decoder, len(samples), ffi.from_buffer("float[]", samples))
    finally:
        lib.ma_dr_flac_close(decoder)
    return decoded == len(samples)  # it leaves out a frame whose checksum fails


def to_16_bits(samples: np.ndarray) -> np.ndarray:
    """Convert floats on the int16 scale, which resampling or a float file may take past its ends."""
    return np.rint(samples).clip(-(2**15), 2**15 - 1).astype(np.int16)


def encode(samples: np.ndarray, rate: int) -> bytes:
    import soundfile  # the loader only decodes

    file = io.BytesIO()
    soundfile.write(file, to_16_bits(samples), rate, "PCM_16", format="FLAC", compression_level=_LEVEL)
    return without_tags(file.getvalue())


def without_tags(content: bytes) -> bytes:
    """Return the same audio with no metadata but STREAMINFO.

    Tags can name people, and pictures and padding take room.
    """
    at, last = 4, False
    while not last and at < len(content):
        last, at = content[at] >= 128, at + 4 + int.from_bytes(content[at + 1 : at + 4], "big")
    return b"".join((_STARTS[1], content[8:_INFO_END], memoryview(content)[at:]))
