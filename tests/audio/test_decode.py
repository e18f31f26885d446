import io
import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.signal
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from etl_lib.audio import mpeg
from etl_lib.audio.bandwidth import bandwidth as measure_bandwidth
from etl_lib.audio.decode import AudioFault, Clip, Segment, decode, probe_seconds
from etl_lib.columns.bandwidth import BANDWIDTH
from etl_lib.storage import open_store

RATE = 16000
LOSSLESS = [
    *(("WAV", subtype) for subtype in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
    *((kind, "PCM_16") for kind in ("FLAC", "NIST", "AIFF", "AU", "CAF", "W64", "RF64", "WAVEX")),
    ("FLAC", "PCM_24"),
]
LOSSY = [("MP3", "MPEG_LAYER_III"), ("OGG", "VORBIS"), ("OGG", "OPUS")]


def voice(seconds=2.0, rate=RATE):
    time = np.arange(int(seconds * rate)) / rate
    noise = np.random.default_rng(0).normal(0, 200, len(time))
    return (8000 * np.sin(2 * np.pi * (200 + 20 * time) * time) + noise).astype(np.int16)


def encode(samples, kind="WAV", subtype="PCM_16", rate=RATE, **options):
    if samples.dtype == np.int16 and subtype in ("FLOAT", "DOUBLE"):
        samples = samples / 32768
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=kind, **options)
    return file.getvalue()


def as_large_file(content):
    return io.BufferedReader(io.BytesIO(content))


@pytest.fixture(params=[io.BytesIO, as_large_file], ids=["in memory", "streamed"])
def one(request):
    def one(content, *segment, max_seconds=300):
        [(place, result)] = decode(request.param(content), [Segment(*segment)], RATE, max_seconds)
        assert place == 0
        return result

    return one


def reason(result):
    return result.reason if isinstance(result, AudioFault) else "accepted"


def without_xing(content):
    return content[mpeg._frame(content[:4]).length :]


def flac_of_unknown_length(samples):
    content = bytearray(encode(samples, "FLAC"))
    content[22:42] = bytes(20)
    return bytes(content)


@pytest.mark.parametrize(("kind", "subtype"), LOSSLESS)
def test_every_lossless_form_gives_the_same_samples_and_hash(one, kind, subtype):
    clip = one(encode(voice(), kind, subtype))
    assert clip.samples.dtype == np.float32
    assert np.array_equal(clip.samples, voice())
    assert (clip.seconds, clip.source_rate, clip.clipped) == (2, RATE, 0)
    assert clip.samples_hash == one(encode(voice())).samples_hash


def test_the_hash_tells_samples_and_rates_apart_but_not_the_sign_of_zero(one):
    samples = np.array([0.0, 0.5, -0.25] * 100, np.float32)
    hashes = [one(encode(each, "WAV", "FLOAT")).samples_hash for each in (samples, np.where(samples, samples, -0.0))]
    assert hashes[0] == hashes[1]
    assert one(encode(samples, "WAV", "FLOAT", rate=8000)).samples_hash != hashes[0]
    assert one(encode(samples[::-1], "WAV", "FLOAT")).samples_hash != hashes[0]


@pytest.mark.parametrize(("kind", "subtype"), [*LOSSY, ("WAV", "ULAW"), ("WAV", "PCM_U8")])
def test_lossy_forms_keep_their_length_and_scale(one, kind, subtype):
    samples = one(encode(voice(), kind, subtype)).samples
    assert len(samples) == 2 * RATE
    assert np.std(samples - voice()) < 0.15 * np.std(voice())


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 96000])
def test_other_rates_are_resampled(one, rate):
    clip = one(encode(voice(1, rate), rate=rate))
    assert (clip.source_rate, clip.seconds) == (rate, 1)
    assert np.array_equal(clip.samples, soxr.resample(voice(1, rate).astype(np.float32), rate, RATE))


def test_channels_are_mixed_in_float_or_chosen(one):
    content = encode(np.array([[32767, 32766], [1, 2], [-5, 0]], np.int16))
    assert one(content).samples.tolist() == [32766.5, 1.5, -2.5]
    assert one(content, 0, -1, 1).samples.tolist() == [32766, 2, 0]
    assert reason(one(content, 0, -1, 2)) == "bad_segment"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"some notes, and no audio\n" * 9, "not audio"),
        (b"\0\0\0\x20ftypM4A " + bytes(99), "M4A"),
        (b"\x1a\x45\xdf\xa3" + bytes(99), "WebM"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html><p>404", "web page"),
        (b"NIST_1A\n   1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head".ljust(2000), "Shorten"),
        (encode(np.zeros(0, np.int16)), "no samples"),
        (encode(np.array([0.1, np.nan]), subtype="FLOAT"), "NaN"),
        (encode(np.array([[0.1, np.inf], [np.inf, -np.inf]]), subtype="FLOAT"), "infinite"),
        (encode(np.array([0.1, 1e30]), subtype="DOUBLE"), "large"),
        (encode(voice(), rate=10), "sample rate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_unreadable_names_its_true_cause(one, content, cause):
    fault = one(content)
    assert fault.reason == "unreadable"
    assert cause in fault.detail


def test_zeros_are_silent(one):
    assert reason(one(encode(np.zeros(999, np.int16), "FLAC"))) == "silent"
    assert "source.channel" in one(encode(np.stack([voice(), -voice()], axis=1))).detail


@pytest.mark.parametrize(("kind", "subtype"), [form for form in [*LOSSLESS, *LOSSY] if form[0] != "CAF"])
@pytest.mark.parametrize("kept", [0.5, 0.99])
def test_a_cut_file_is_truncated(one, kind, subtype, kept):
    content = encode(voice(), kind, subtype)
    assert reason(one(content[: int(len(content) * kept)])) == "truncated"


def test_an_ogg_cut_between_pages_is_truncated_and_a_chain_is_refused(one):
    content = encode(voice(6), "OGG", "VORBIS")
    assert reason(one(content[: content.rfind(b"OggS")])) == "truncated"
    assert "several Ogg streams" in one(content + encode(voice(), "OGG", "VORBIS")).detail


def test_a_flipped_bit_in_a_flac_is_never_accepted(one):
    content = encode(voice(4), "FLAC")
    for place in range(200, len(content), 1999):
        damaged = content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :]
        assert reason(one(damaged)) == "unreadable" or (
            place > len(content) / 2 and reason(one(damaged)) == "truncated"
        )


@pytest.mark.parametrize("stated", [0, 0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000, 0x80000000])
@pytest.mark.parametrize("channels", [1, 2])
def test_a_wav_of_unknown_length_is_read_whole(one, stated, channels):
    content = bytearray(encode(np.stack([voice()] * channels, axis=1)))
    content[4:8], content[40:44] = struct.pack("<I", min(stated + 36, 2**32 - 1)), struct.pack("<I", stated)
    assert np.array_equal(one(bytes(content)).samples, voice())


def test_a_wav_whose_header_is_stale_is_never_read_in_part(one):
    content = bytearray(encode(voice()))
    content[40:44] = struct.pack("<I", 4096)
    assert "64,000 follow" in one(bytes(content)).detail


@pytest.mark.parametrize("trailer", [b"LIST" + struct.pack("<I", 900) + b"x" * 900, b"TAG" + b"x" * 125, bytes(4000)])
def test_what_follows_a_wavs_samples_is_not_audio(one, trailer):
    assert np.array_equal(one(encode(voice()) + trailer).samples, voice())


def test_a_flac_of_unknown_length_is_read_whole_or_refused(one):
    content = flac_of_unknown_length(voice())
    assert np.array_equal(one(content).samples, voice())
    assert np.array_equal(one(content, 1.5, 2.05).samples, voice()[24000:])
    assert reason(one(content, 1.5, 3)) == "bad_segment"
    assert reason(one(content[:-3000])) == "truncated"
    assert reason(one(content, max_seconds=1)) == "too_long"
    assert probe_seconds(io.BytesIO(content)) is None


def test_an_mp3_with_no_stated_length_is_read_whole(one):
    loud_then_quiet = np.concatenate([np.random.default_rng(0).normal(0, 0.3, RATE), np.full(9 * RATE, 1e-3)])
    content = without_xing(encode(loud_then_quiet, *LOSSY[0], bitrate_mode="VARIABLE", compression_level=0.1))
    assert soundfile.info(io.BytesIO(content)).duration < 9  # the guess at which libsndfile would stop
    assert 10 <= one(content).seconds < 10.2
    assert 10 <= one(b"ID3\3\0\0\0\0\1\0" + bytes(128) + content + b"TAG" + b"\xff\xfb" * 62 + b"\0").seconds < 10.2
    assert reason(one(content[:-5])) == "truncated"


def test_joined_mp3s_are_read_whole_unless_their_rates_differ(one):
    content = encode(voice(), *LOSSY[0])
    assert 4 <= one(content + content).seconds < 4.4
    assert 4 <= one(content + b"ID3\3\0\0\0\0\1\0" + bytes(128) + content).seconds < 4.4
    assert "change midway" in one(content + encode(voice(), *LOSSY[0], rate=22050)).detail


def test_a_segment_is_clamped_only_by_a_rounding_error(one):
    content = encode(voice())
    assert np.array_equal(one(content, 0.5, 2.01).samples, voice()[8000:])
    assert "ends at 2.00 s, but its segment ends at 5.00 s" in one(content, 1, 5).detail
    assert [reason(one(content, *times)) for times in ((2, -1), (3, 4), (1, 1.00001), (1e99, -1))] == [
        "bad_segment"
    ] * 4


@pytest.mark.parametrize("kind", ["WAV", "FLAC"])
def test_segments_before_a_cut_survive_it(kind):
    content = encode(voice(10), kind)
    segments = [Segment(0, 1), Segment(3, 4), Segment(4.5, 6), Segment(8, 9), Segment(9, -1)]
    results = dict(decode(io.BytesIO(content[: len(content) // 2]), segments, RATE, 300))
    assert [reason(results[place]) for place in range(5)] == ["accepted"] * 2 + ["truncated"] * 3


@pytest.mark.parametrize(("kind", "subtype"), [("WAV", "PCM_16"), ("FLAC", "PCM_16"), *LOSSY])
def test_segments_in_any_order_are_slices_of_the_whole(kind, subtype):
    content = encode(np.stack([voice(8), voice(8)[::-1]], axis=1), kind, subtype)
    wholes = dict(decode(io.BytesIO(content), [Segment(0, -1, channel) for channel in (0, 1, -1)], RATE, 300))

    @settings(max_examples=10)
    @given(st.lists(st.tuples(st.integers(0, 70), st.integers(1, 10), st.integers(-1, 1)), max_size=6))
    def check(tenths):
        segments = [Segment(start / 10, (start + length) / 10, channel) for start, length, channel in tenths]
        results = list(decode(as_large_file(content), segments, RATE, 300))
        assert sorted(place for place, _ in results) == list(range(len(segments)))
        for place, clip in results:
            start, length, channel = tenths[place]
            assert np.array_equal(clip.samples, wholes[channel % 3].samples[start * 1600 : (start + length) * 1600])

    check()


class Metered(io.RawIOBase):
    def __init__(self, content, fail_after=None):
        self.inner, self.fail_after, self.served = io.BytesIO(content), fail_after, 0
        self.seek, self.tell = self.inner.seek, self.inner.tell

    def read(self, count):
        content = self.inner.read(count)
        self.served += len(content)
        if self.fail_after is not None and self.served > self.fail_after:
            raise TimeoutError
        return content


@pytest.mark.parametrize("kind", ["WAV", "FLAC"])
def test_a_long_recording_is_read_once_in_bounded_memory(kind):
    file = Metered(content := encode(np.tile(voice(10), 60), kind))
    segments = [Segment(), *(Segment(start, start + 6) for start in reversed(range(0, 595, 5)))]
    tracemalloc.start()
    reasons = {place: reason(result) for place, result in decode(file, segments, RATE, 300)}
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert reasons == {0: "too_long"} | dict.fromkeys(range(1, 120), "accepted")
    assert file.served < 1.05 * len(content)
    assert peak < 4e6  # the whole takes 38 MB


@pytest.mark.parametrize(("kind", "subtype"), [("WAV", "PCM_16"), ("WAV", "FLOAT"), ("FLAC", "PCM_16"), *LOSSY])
def test_a_failing_read_is_never_the_files_fault(kind, subtype):
    list(decode(sound := Metered(content := encode(voice(), kind, subtype)), [Segment()], RATE, 300))
    for fail_after in (0, 20, 1100, *range(sound.served - 1, 0, -sound.served // 12)):
        with pytest.raises(TimeoutError):
            next(decode(Metered(content, fail_after), [Segment()], RATE, 300))


def test_segments_are_decoded_from_a_file_on_gcs(bucket):
    store = open_store(bucket)
    store.write("long.flac", encode(voice(20), "FLAC"))
    with store.open("long.flac") as file:
        clips = dict(decode(file, [Segment(19, -1), Segment(1, 2)], RATE, 300))
    assert np.array_equal(clips[0].samples, voice(20)[-RATE:])
    assert np.array_equal(clips[1].samples, voice(20)[RATE : 2 * RATE])


def test_clipping_is_measured_at_each_depths_full_scale(one):
    samples = np.array([32767, -32768, 100, 200] * 100, np.int16)
    assert [one(encode(samples, subtype=each)).clipped for each in ("PCM_16", "PCM_U8", "ULAW")] == [0.5] * 3


def test_the_header_gives_the_length():
    assert {probe_seconds(io.BytesIO(encode(voice(), *form))) for form in [*LOSSLESS, *LOSSY]} == {2}
    assert probe_seconds(io.BytesIO(b"no audio")) is None


SEEDS = [encode(voice(0.3), *form) for form in [*LOSSLESS, *LOSSY]]


@settings(max_examples=400)
@given(
    st.sampled_from(range(len(SEEDS))),
    st.lists(st.tuples(st.integers(0, 120) | st.integers(0, 1500), st.binary(min_size=1, max_size=4)), max_size=4),
    st.none() | st.integers(0, 3000),
    st.sampled_from([io.BytesIO, as_large_file]),
)
def test_any_damage_gives_finite_samples_or_a_fault(seed, edits, length, opener):
    content = bytearray(SEEDS[seed])
    for place, patch in edits:
        content[place : place + len(patch)] = patch
    results = dict(decode(opener(bytes(content[:length])), [Segment(), Segment(0.1, 0.2)], RATE, 10))
    for result in (results[0], results[1]):
        assert isinstance(result, AudioFault) or (len(result.samples) and np.isfinite(result.samples).all())


def test_real_files_give_libsndfiles_samples_from_any_thread(data):
    patterns = ("LibriSpeech/*/1*/*/*.flac", "commonvoice/*/clips/*0.mp3", "audio-formats/*/*", "audiofolder/audio/*")
    paths = [path for pattern in patterns for path in data.glob(pattern)]

    def check(path):
        try:
            frames, rate = soundfile.read(path, always_2d=True)
        except soundfile.LibsndfileError:
            frames, rate = None, RATE
        [(_, result)] = decode(io.BytesIO(path.read_bytes()), [Segment(0, -1, 0)], rate, 300)
        if frames is None:
            assert path.name.endswith(("36bit.wav", "45bit.wav", "53bit.wav", "64bit.wav")), path
        else:
            assert isinstance(result, Clip), (path, result)
            np.testing.assert_allclose(result.samples, frames[:, 0] * 32768, atol=0.02, err_msg=str(path))

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(check, paths))) > 40


@pytest.mark.parametrize(
    "upsample",
    [lambda samples: soxr.resample(samples, 8000, RATE), lambda samples: scipy.signal.resample_poly(samples, 2, 1)],
)
def test_bandwidth_tells_upsampled_speech_from_wide_band_speech(data, upsample):
    def bandwidth(samples):
        clip = next(decode(io.BytesIO(encode(samples)), [Segment()], RATE, 300))[1]
        return BANDWIDTH.compute(clip, None)["bandwidth"]

    clips = [soundfile.read(path)[0] for path in sorted(data.glob("LibriSpeech/**/*.flac"))[::4]]
    assert min(map(bandwidth, clips)) > 6000
    assert max(bandwidth(upsample(soxr.resample(clip, RATE, 8000))) for clip in clips) <= 5000


@pytest.mark.parametrize("length", [256, 700, 9 * 256, 16 * 256, 17 * 256, 100_001])
@pytest.mark.parametrize("hertz", [375, 3125, 7875])
def test_a_tones_bandwidth_ends_with_its_band_or_the_next(length, hertz):
    tone = 9000 * np.sin(2 * np.pi * hertz / RATE * np.arange(length))
    assert hertz < measure_bandwidth(tone, RATE) <= hertz + 375
