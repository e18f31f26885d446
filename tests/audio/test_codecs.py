"""What libsndfile lacks or misjudges, and jumps in Opus."""

import io
import struct

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import correlate

from etl_lib.audio import opus, streams
from etl_lib.audio.decode import AudioFault, Segment, decode, probe_seconds
from tests.audio.test_decode import LOSSY, RATE, Metered, as_large_file, encode, reason, voice, without_xing
from tests.corpus import transcoded

EXACT = [("mp4", "alac"), ("matroska", "flac"), ("wv", "wavpack"), ("wav", "pcm_s64le")]
INEXACT = [("mp4", "aac"), ("adts", "aac"), ("webm", "libopus"), ("asf", "wmav2"), ("wav", "g722")]
FORMS = [*EXACT, *INEXACT]


def one(content, *segment, opener=io.BytesIO, max_seconds=300):
    return next(decode(opener(content), [Segment(*segment)], RATE, max_seconds))[1]


@pytest.mark.parametrize("form", EXACT, ids="-".join)
def test_lossless_codecs_give_the_same_samples_and_hash(form):
    assert one(transcoded(voice(), *form)).samples_hash == one(encode(voice())).samples_hash
    stereo = transcoded(np.stack([voice(), voice()[::-1]], axis=1), *form)
    assert np.array_equal(one(stereo, 0.5, 1, 1, opener=as_large_file).samples, voice()[::-1][8000:16000])


@pytest.mark.parametrize("form", INEXACT, ids="-".join)
def test_lossy_codecs_keep_their_length_and_scale(form):
    clip = one(content := transcoded(voice(), *form))
    assert clip.seconds == pytest.approx(2, abs=0.001 if form[0] in ("mp4", "webm", "wav") else 0.12)
    assert np.std(clip.samples) == pytest.approx(np.std(voice()), rel=0.1)
    assert probe_seconds(io.BytesIO(content)) == pytest.approx(2, abs=0.3)
    assert [reason(one(content, max_seconds=1)), reason(one(content, 1, 3))] == ["too_long", "bad_segment"]


def shortened_sphere(samples):
    """As the LDC ships WSJ: blocks of 256 differences, in Rice codes. FFmpeg has no encoder for it."""

    def rice(value, bits):
        return "0" * (value >> bits) + "1" + f"{value | 1 << bits:b}"[-bits:]

    code = "".join(rice(9, 2) + rice(value, 9) for value in (5, 1, 256, 0, 0, 0))  # 16 bits, mono, no predictor
    for block in np.diff(samples.astype(int), prepend=0).reshape(-1, 256).tolist():
        code += rice(1, 2) + rice(9, 3) + "".join(rice(2 * each if each >= 0 else ~each * 2 + 1, 10) for each in block)
    code += rice(4, 2).ljust(32 - len(code) % 32 + 32, "0")
    header = (
        f"NIST_1A\n   1024\nchannel_count -i 1\nsample_count -i {len(samples)}\nsample_rate -i {RATE}\n"
        "sample_n_bytes -i 2\nsample_byte_format -s2 01\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    )
    return header.encode().ljust(1024) + b"ajkg\2" + int(code, 2).to_bytes(len(code) // 8)


def test_sphere_with_shorten():
    content = shortened_sphere(voice())
    assert np.array_equal(one(content).samples, voice())
    assert reason(one(content[: len(content) // 2])) == "truncated"


def test_amr_is_decoded():
    frames = (b"\x3c" + np.random.default_rng(number).bytes(31) for number in range(50))
    clip = one(b"#!AMR\n" + b"".join(frames))
    assert (clip.seconds, clip.source_rate) == (1, 8000)


@pytest.mark.parametrize("form", FORMS, ids="-".join)
@pytest.mark.parametrize("kept", [0.5, 0.99])
def test_a_cut_file_is_truncated(form, kept):
    content = transcoded(voice(), *form)
    assert reason(one(content[: int(len(content) * kept)])) == "truncated"


def test_a_browsers_recording_states_no_length():
    content = transcoded(voice(), "webm", "libopus", live="1")
    assert one(content).seconds == pytest.approx(2, abs=0.02)


def test_missing_packets_are_silence_and_what_follows_keeps_its_time():
    content = transcoded(voice(), "matroska", "pcm_s16le", gap=3)
    assert np.array_equal(one(content).samples, np.insert(voice(), RATE, np.zeros(3 * RATE)))
    assert np.array_equal(one(content, 4, 5).samples, voice()[RATE:])
    assert "over 6 hours without sound" in one(transcoded(voice(), "matroska", "pcm_s16le", gap=10**6)).detail


def video(container, picture, sound, delay):
    """Four seconds of picture, and a voice that starts `delay` seconds into it."""
    with av.open(file := io.BytesIO(), "w", format=container) as target:
        frames, track = (
            target.add_stream(picture, 25, width=32, height=32),
            target.add_stream(sound, RATE, layout="mono"),
        )
        track.bit_rate = 64_000
        for number in range(100):
            frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")
            frame.pts = number
            target.mux(frames.encode(frame))
        target.mux(frames.encode(None))
        frame = av.AudioFrame.from_ndarray(voice().reshape(1, -1), "s16", "mono")
        frame.rate, frame.pts = RATE, delay * RATE
        target.mux([*track.encode(frame), *track.encode(None)])
    return file.getvalue()


@pytest.mark.parametrize(
    ("form", "delay"),
    [
        (("mp4", "mpeg4", "aac"), 2),
        (("mov", "mpeg4", "pcm_s16le"), 2),
        (("matroska", "mpeg4", "flac"), 2),
        (("mpegts", "mpeg2video", "aac"), 2),
        (("mpeg", "mpeg2video", "mp2"), 2),
        (("flv", "flv", "aac"), 2),
        (("asf", "wmv2", "wmav2"), 0),
        (("avi", "mpeg4", "pcm_s16le"), 0),
    ],
    ids=str,
)
def test_a_videos_sound_is_on_the_clock_of_its_picture(form, delay):
    samples = one(video(*form, delay)).samples
    place = correlate(samples, voice().astype(np.float32)).argmax() - len(voice()) + 1
    assert place / RATE == pytest.approx(delay, abs=0.04)


@pytest.mark.parametrize(
    ("start", "speech", "silence"), [(b"#!AMR\n", b"\x3c", b"\x44"), (b"#!AMR-WB\n", b"\x0c", b"\x4c")]
)
def test_amrs_silence_frames_keep_their_time(start, speech, silence):
    frames = (speech + np.random.default_rng(0).bytes(31 if speech == b"\x3c" else 23)) * 20
    quiet = silence + bytes(5) + b"\x7c" * 9
    clip = one(start + quiet + frames + quiet + frames + quiet)
    assert clip.seconds == 1.4
    assert not clip.source_samples[round(0.6 * clip.source_rate) : round(0.8 * clip.source_rate)].any()


def remuxed(content, keep, late=0, **options):
    """The Opus packets whose numbers `keep` passes, at their own times."""
    with av.open(io.BytesIO(content)) as source, av.open(file := io.BytesIO(), "w", "ogg", options) as target:
        track = target.add_stream_from_template(source.streams[0])
        for number, packet in enumerate(packet for packet in source.demux() if packet.size):
            if keep(number):
                packet.stream, packet.pts, packet.dts = track, packet.pts + late, packet.dts + late
                target.mux(packet)
    return file.getvalue()


@pytest.mark.parametrize("opener", [io.BytesIO, as_large_file])
@pytest.mark.parametrize("page_microseconds", ["20000", "1000000"])
def test_packets_that_an_ogg_lacks_keep_their_time(page_microseconds, opener):
    content = transcoded(np.concatenate([np.zeros(8 * RATE, np.int16), voice()]), "ogg", "libopus")
    content = remuxed(content, lambda number: not 120 <= number < 270, page_duration=page_microseconds)
    assert one(content, opener=opener).seconds == pytest.approx(10, abs=0.02)
    samples = one(content, 7, 10, opener=opener).samples
    place = correlate(samples, voice().astype(np.float32)).argmax() - len(voice()) + 1
    assert place / RATE == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("late", [0, 48_000_000])
@pytest.mark.parametrize("bit_rate", ["8000", "250000"])
@pytest.mark.parametrize("milliseconds", ["2.5", "10", "20", "40", "60", "120"])
def test_a_plain_ogg_has_no_gaps_whatever_its_packets_and_its_first_time(milliseconds, bit_rate, late):
    content = transcoded(voice(5), "ogg", "libopus", codec_options={"frame_duration": milliseconds, "b": bit_rate})
    content = remuxed(content, lambda _: True, late)
    for size in range(len(content), 0, -len(content) // 20):  # nor has it if it is cut short
        assert not opus.has_gaps(lambda at, count, size=size: content[:size][at : at + count], 0, size)


def test_a_second_track_is_not_passed_over():
    assert "2 audio tracks" in one(transcoded(voice(), "matroska", "flac", tracks=2)).detail


def test_a_playlist_is_not_followed(tmp_path):
    (tmp_path / "a.wav").write_bytes(encode(voice()))
    for playlist in ("ffconcat version 1.0\nfile {}\n", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n"):
        assert "not audio" in one(playlist.format(tmp_path / "a.wav").encode()).detail


@pytest.mark.parametrize("form", INEXACT[:3], ids="-".join)
def test_a_failing_read_is_never_the_files_fault(form):
    list(decode(sound := Metered(content := transcoded(voice(), *form)), [Segment()], RATE, 300))
    for fail_after in range(sound.served - 1, 0, -sound.served // 12):
        with pytest.raises(TimeoutError):
            next(decode(Metered(content, fail_after), [Segment()], RATE, 300))


@pytest.fixture(scope="module")
def seeds():
    gapped = remuxed(transcoded(voice(0.3), "ogg", "libopus"), lambda number: number % 8 < 5, page_duration="40000")
    return [gapped, *(transcoded(voice(0.3), *form) for form in FORMS)]


@settings(max_examples=200)
@given(st.data())
def test_any_damage_gives_finite_samples_or_a_fault(seeds, data):
    content = bytearray(data.draw(st.sampled_from(seeds)))
    for _ in range(3):
        place, patch = data.draw(st.integers(0, len(content))), data.draw(st.binary(min_size=1, max_size=4))
        content[place : place + len(patch)] = patch
    result = one(bytes(content), max_seconds=10)
    assert isinstance(result, AudioFault) or np.isfinite(result.samples).all()


def mp3_in_wav(mp3):
    form = struct.pack("<HHIIHHHHIHHH", 0x55, 1, RATE, 4000, 1, 0, 12, 1, 2, 144, 1, 1393)
    body = b"WAVEfmt " + struct.pack("<I", len(form)) + form + b"data" + struct.pack("<I", len(mp3)) + mp3
    return b"RIFF" + struct.pack("<I", len(body)) + body


def test_an_mp3_in_a_wav_is_that_mp3():
    mp3 = without_xing(encode(voice(), *LOSSY[0]))
    assert one(mp3_in_wav(mp3)).samples_hash == one(mp3).samples_hash
    assert reason(one(mp3_in_wav(mp3)[:-999])) == "truncated"


@pytest.mark.parametrize("start", ["ffff0000", "ffff2100", "fffd7879", "0000fffb7000", "fff17070", "0100"])
def test_raw_samples_are_never_taken_for_mpeg(start):
    for scale in (1, 30, 1000):
        assert "no header" in one(bytes.fromhex(start) + (voice() // scale).tobytes()).detail


def test_layer_two_is_still_read():
    assert one(transcoded(voice(), "mp2", "mp2")).seconds == pytest.approx(2, abs=0.1)


@pytest.fixture
def frames_read(monkeypatch):
    counts, read = [], streams._Decoded.read
    monkeypatch.setattr(streams._Decoded, "read", lambda stream, frames: counts.append(frames) or read(stream, frames))
    return counts


@pytest.mark.parametrize(("bit_rate", "mode"), [(12_000, "voip"), (64_000, "audio")])
def test_a_jump_in_opus_gives_the_same_samples(data, frames_read, bit_rate, mode):
    clips = [soundfile.read(path, dtype="int16")[0] for path in sorted(data.glob("LibriSpeech/**/*.flac"))[:14]]
    options = {"b": str(bit_rate), "application": mode, "compression_level": "0"}
    content = transcoded(np.concatenate(clips)[: 100 * RATE], "ogg", "libopus", codec_options=options)
    whole = one(content).samples
    for opener, start in ((io.BytesIO, 71.3), (as_large_file, 94.9)):
        frames_read.clear()
        assert np.array_equal(
            one(content, start, start + 5, opener=opener).samples, whole[round(start * RATE) :][:80000]
        )
        assert sum(frames_read) == (opus.RUN_UP_SECONDS + 5) * RATE


def test_opus_with_packets_that_were_not_sent_or_uneven_times_is_read_from_its_start():
    def jumps(change):
        with av.open(io.BytesIO(content)) as source, av.open(file := io.BytesIO(), "w", format="ogg") as target:
            track = target.add_stream_from_template(source.streams[0])
            for number, packet in enumerate(each for each in source.demux() if each.size):
                data, late = change(number, bytes(packet))
                copy = av.Packet(data)
                copy.stream, copy.time_base, copy.duration = track, packet.time_base, packet.duration
                copy.pts = copy.dts = packet.pts + late
                target.mux(copy)
        return opus.jumps_exactly(lambda at, count: file.getvalue()[at : at + count], 0, len(file.getvalue()))

    content = transcoded(voice(5), "ogg", "libopus")
    assert jumps(lambda number, data: (data, 0))
    assert not jumps(lambda number, data: (data[:1] if number == 70 else data, 0))
    assert not jumps(lambda number, data: (data, 960 * (number > 70)))
