import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from etl_lib.records import example, framing, speech
from etl_lib.records.in_place import Listed, read_in_place, unpack_tokens


def record_of(name, frames, tokens):
    feat = np.arange(frames * 6, dtype=np.float32).reshape(frames, 2, 3)
    return speech.SpeechRecord(name, feat, np.array(tokens, np.int64))


def in_place(path, content, name, shape, count):
    """The floats and the tokens, or None for those, on which a read from a file and one from memory must agree."""
    path.write_bytes(b"before" + content + b"after")
    listed = Listed(*([each] * 2 for each in (name.encode(), shape[0], count, 6, len(content))))
    packed, from_memory = read_in_place([str(path), content], listed, feats := np.zeros((2, *shape), np.float32))
    assert packed == from_memory
    assert packed is None or feats[0].tobytes() == feats[1].tobytes()
    return feats[0], None if packed is None else unpack_tokens(packed)


def test_tensorflow_reads_a_speech_record(tmp_path):
    tf, record = pytest.importorskip("tensorflow"), record_of("звук/007", 200, [1, 4999])
    (tmp_path / "shard").write_bytes(b"".join(speech.encode(record)))
    spec = {"feat": tf.float32, "shape": tf.int64, "token": tf.int64, "id": tf.string}
    (payload,) = tf.data.TFRecordDataset(str(tmp_path / "shard"))
    parsed = tf.io.parse_single_example(payload, {name: tf.io.RaggedFeature(kind) for name, kind in spec.items()})
    np.testing.assert_array_equal(tf.reshape(parsed["feat"], parsed["shape"]), record.feat, strict=True)
    assert (parsed["token"].numpy().tolist(), parsed["id"][0].numpy().decode()) == ([1, 4999], "звук/007")


@pytest.mark.parametrize("change", [{"id": []}, {"shape": np.array([5, 2, 3])}, {"feat": [b"x"]}, {"token": [b"a"]}])
def test_another_kind_of_record_is_refused(change):
    features = {"feat": np.ones(6, "f"), "shape": np.array([1, 2, 3]), "token": np.array([1]), "id": [b"a"]}
    assert speech.decode(b"".join(example.encode(features))).id == "a"
    with pytest.raises(framing.DamagedRecord):
        speech.decode(wrong := b"".join(example.encode(features | change)))
    records = speech.decode_all([*[b"".join(example.encode(features))] * 200, wrong])
    assert [next(records).id for _ in range(200)] == ["a"] * 200
    with pytest.raises(framing.DamagedRecord):
        next(records)


@pytest.mark.parametrize("last", [{}, {"token": np.zeros(0, np.int64)}, {"audio": b"fLaC"}], ids=str)
def test_many_records_decode_as_each_does(last):
    written = [record_of(f"звук/{number}", 1 + number % 30, range(number, 2 * number + 1)) for number in range(200)]
    written[-1] = written[-1]._replace(**last)
    read = speech.decode_all([framing.unframe(b"".join(speech.encode(record))) for record in written])
    for before, after in zip(written, read, strict=True):
        assert (after.id, after.audio, after.token.tolist()) == (before.id, before.audio, before.token.tolist())
        np.testing.assert_array_equal(after.feat, before.feat, strict=True)


@given(
    name=st.text(min_size=1, max_size=5) | st.integers(100, 140).map(lambda size: "n" * size),
    frames=st.integers(1, 8) | st.integers(675, 690),  # around where a length takes one more byte
    tokens=st.lists(st.integers(1, 5000), max_size=4) | st.integers(105, 135).map(lambda size: [7] * size),
)
def test_reading_in_place_gives_what_was_written(tmp_path, name, frames, tokens):
    record = record_of(name, frames, tokens)
    content = b"".join(speech.encode(record))
    feat, token = in_place(tmp_path / "shard", content, name, record.feat.shape, len(tokens))
    np.testing.assert_array_equal(feat, record.feat)
    assert token.tolist() == speech.decode(framing.unframe(content)).token.tolist() == tokens


def test_reading_in_place_declines_all_but_the_very_record(tmp_path):
    record, path = record_of("a", 3, [1, 300]), tmp_path / "shard"
    content = b"".join(speech.encode(record))
    for name, shape in [("b", (3, 2, 3)), ("aa", (3, 2, 3)), ("a", (2, 3, 3)), ("a", (2, 2, 3)), ("a", (90, 2, 3))]:
        assert in_place(path, content, name, shape, 2)[1] is None
    for count in (1, 3):
        assert in_place(path, content, "a", (3, 2, 3), count)[1] is None
    for source in ("", str(tmp_path / "absent"), b"", content[:-1], content + b"\0"):
        assert read_in_place([source], Listed([b"a"], [3], [2], [0], [len(content)]), record.feat[None]) == [None]
    for length in range(len(content)):
        assert in_place(path, content[:length], "a", (3, 2, 3), 2)[1] is None

    payload, accepted = bytes(framing.unframe(content)), 0
    for at in range(len(payload)):  # with right checksums, as a faulty writer would leave them
        changed = payload[:at] + bytes([payload[at] ^ 1]) + payload[at + 1 :]
        feat, token = in_place(path, b"".join(framing.frame([changed])), "a", (3, 2, 3), 2)
        if token is not None:
            parsed, accepted = speech.decode(changed), accepted + 1
            assert (parsed.id, parsed.feat.tobytes(), parsed.token.tolist()) == ("a", feat.tobytes(), token.tolist())
    assert accepted == record.feat.nbytes + 3  # the bytes of the floats and of the tokens


@pytest.mark.parametrize("packed", [b"\x01" + 10 * b"\x81" + b"\x01", 2 * b"\x01" + 10 * b"\x81", b"\x01\x01\x81"])
def test_reading_in_place_declines_tokens_that_are_no_varints(tmp_path, packed):
    payload = bytes(framing.unframe(b"".join(speech.encode(record_of("a", 3, [99] * len(packed))))))
    content = b"".join(framing.frame([payload.replace(b"c" * len(packed), packed)]))
    assert in_place(tmp_path / "shard", content, "a", (3, 2, 3), 2)[1] is None


def test_tokens_of_many_records_unpack_together():
    runs = [[1, 300], [], [2**31 - 1, -1, 0], [127, 128]]
    packed = b"".join(example.pack(np.array(run, np.int64))[1] for run in runs)
    assert unpack_tokens(packed).tolist() == [token for run in runs for token in run]
