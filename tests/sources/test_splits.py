import pytest

HELD_OUT = {
    "eval1": "eval1",
    "dev93": "dev93",
    "eval2000": "eval2000",
    "tst": "test",
    "tst2013": "test2013",
    "tst-COMMON": "test-common",
    "test_dev93": "test-dev93",
    "val2": "dev2",
    "testA": "test-a",
    "Test set": "test",
    "held_out": "heldout",
    "an4_test": "test",
    "train_dev": "dev",
}
TRAINING = dict.fromkeys(("train960", "cv-valid-train", "tr_no_dev", "train_nodev"), "train")
NO_PART = dict.fromkeys(("Val Smith", "driving test lesson", "Deva", "contest", "latest"), "")


@pytest.mark.parametrize(("name", "split"), (HELD_OUT | TRAINING | NO_PART).items())
def test_a_name_means_the_same_wherever_it_stands(source, name, split):
    table = "file_name,text\n{},x\n"
    files = {
        f"list/{name}.csv": table.format("a.wav"),
        f"beside/{name}/metadata.csv": table.format("a.wav"),
        "above/metadata.csv": table.format(f"{name}/a.wav"),
        f"sidecar/{name}/a.txt": "x",
        f"kaldi/{name}/wav.scp": "a a.wav",
        f"kaldi/{name}/text": "a x",
    }
    source.write(files, f"sidecar/{name}/a.wav")
    assert [source.cells("split", each) for each in ("list", "beside", "above", "sidecar", "kaldi")] == [[split]] * 5


@pytest.mark.parametrize("name", ["val_smith", "dev-patel", "train_station", "driving_test_lesson"])
def test_a_folder_that_only_has_such_a_word_is_no_split(source, name):
    source.write({f"a/{name}/a.txt": "x", f"b/{name}/metadata.csv": "path,text\na.wav,x\n"}, f"a/{name}/a.wav")
    assert source.cells("split", "a") == source.cells("split", "b") == [""]


def test_one_table_at_the_root_takes_each_split_from_the_audios_folder(source):
    paths = ["train/a.wav", "data\\validation\\b.wav", f"{source.root}/test/c.wav", "/home/dev/d.wav", "test.wav"]
    source.write({"metadata.csv": "file_name,text\n" + "".join(f"{path},x\n" for path in paths)})
    assert source.cells("split") == source.cells("split", "metadata.csv") == ["train", "dev", "test", "", ""]


def test_a_column_or_the_manifests_name_outranks_the_audios_folder(source):
    source.write({"dev.csv": "path,text,split\ntrain/a.wav,x,test\ntrain/b.wav,x,\n"})
    assert source.cells("split") == ["test", "dev"]


@pytest.mark.parametrize(("subset", "split"), [("extra", ""), ("eval1", "eval1"), ("dev_clean", "dev-clean")])
def test_a_librispeech_subset_keeps_its_split_when_others_arrive(source, subset, split):
    source.write({f"{subset}/1/2/1-2.trans.txt": "1-2-0 A"})
    assert source.cells("split") == [split]
    source.write({"train-clean-100/3/4/3-4.trans.txt": "3-4-0 B"})
    assert source.cells("split") == [split, "train"]


def recipe(source, kind, **lists):
    """Each list names the clips of its digits, as a Kaldi folder, a table, or a list of ids beside one table."""
    files = {"metadata.csv": "path,text\n" + "".join(f"{n}.wav,x\n" for n in range(10))} if kind == "ids" else {}
    for name, clips in lists.items():
        files |= {
            "kaldi": {
                f"data/{name}/wav.scp": "".join(f"{n} {n}.wav\n" for n in clips),
                f"data/{name}/text": "".join(f"{n} x\n" for n in clips),
            },
            "table": {f"{name}.csv": "path,text\n" + "".join(f"{n}.wav,x\n" for n in clips)},
            "ids": {f"{name}.txt": "\n".join(clips)},
        }[kind]
    source.write(files, *(f"{n}.wav" for n in range(10)))
    assert not any(source.cells("reason")) and not source.passed_over()  # noqa: PT018
    return [split for _, split in sorted(source.cells("id split"))]


ALL, MOST = "0123456789", "01234567"


@pytest.mark.parametrize("kind", ["kaldi", "table", "ids"])
@pytest.mark.parametrize(
    ("lists", "held_out"),
    [
        ({"train": ALL, "train_dev": "89", "train_nodev": MOST}, "dev"),
        ({"train": ALL, "train_valid": "89", "train_10k": "059"}, "dev"),
        ({"train": ALL, "train_tr90": MOST, "train_cv10": "89"}, "dev"),
        ({"train_tr": MOST, "train_cv": "89"}, "dev"),
        ({"train": ALL, "train_cv": "89"}, "dev"),
        *(({"train": ALL, f"train_{name}": "89"}, "dev") for name in ("dt", "cvset", "validate", "unseen")),
        ({"train_no_val": MOST, "train_dev93": "89"}, "dev93"),
        ({"train_without_test": MOST, "train_test": "89"}, "test"),
        ({"train": ALL, "train_heldout": "89"}, "heldout"),
        ({"train": ALL, "val": "89"}, "dev"),
        ({"train": MOST, "val": "89", "train_val": ALL}, "dev"),
        ({"train": MOST, "train_dev": ALL}, "dev"),
        ({"ｔｒａｉｎ": MOST, "ＴＥＳＴ": "89"}, "test"),
    ],
)
def test_the_rows_show_which_list_is_part_of_which(source, kind, lists, held_out):
    assert recipe(source, kind, **lists) == ["train"] * 8 + [held_out] * 2


@pytest.mark.parametrize(
    ("lists", "last_two"),
    [
        ({"train": ALL, "train_nodev": MOST, "train_b": "89"}, "dev"),
        ({"train": ALL, "traindev": "89"}, "dev"),
        ({"train_460": ALL, "train_360": MOST, "train_100": "89"}, "train"),
        ({"train_cv": MOST, "train_libri": "89"}, "train"),
    ],
)
def test_the_rows_decide_where_a_name_does_not(source, lists, last_two):
    assert recipe(source, "kaldi", **lists) == ["train"] * 8 + [last_two] * 2


def test_a_large_piece_of_train_named_cv_is_held_out_too(source):
    assert recipe(source, "kaldi", train=ALL, train_cv="6789") == ["train"] * 6 + ["dev"] * 4


def test_a_column_names_held_out_parts_of_train_too(source):
    names = {
        "train_valid": "dev",
        "train-100-test": "test",
        "train_cv": "dev",
        "train_no_eval": "train",
        "ｔｒａｉｎ": "train",
    }
    source.write({"metadata.csv": "path,text,split\n" + "".join(f"{name}.wav,x,{name}\n" for name in names)})
    assert source.cells("split") == list(names.values())


def test_of_two_rows_with_one_id_the_held_out_one_stays(source):
    source.write({"metadata.csv": "path,text,split\na.wav,x,train\na.wav,x,validation\n"}, "a.wav")
    assert source.cells("split reason") == [("train", "duplicate_id"), ("dev", "")]


@pytest.mark.parametrize(
    ("named", "said"),
    [("tset.csv", "names tset.csv, but the source has no such file"), ("notes/*", "notes/a.txt, which gave no row")],
)
def test_a_list_that_was_named_and_not_used_is_said(source, named, said):
    source.write({"train.csv": "path,text\na.wav,x\n", "notes/a.txt": "to do"}, "a.wav")
    assert source.passed_over(lists=["./train.csv"]) == ""
    assert said in source.passed_over(lists=["train.csv", named])
