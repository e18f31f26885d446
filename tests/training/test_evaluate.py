"""`evaluate` on hypotheses as CSV, `models`, and the verdict on a new model."""

import csv
import json
import shutil

import jiwer
import numpy as np
import pytest

from etl_lib.catalog.history import open_version
from etl_lib.errors import UsageError
from etl_lib.settings import TextSettings
from etl_lib.storage import open_store
from etl_lib.training.evaluation.comparison import compare
from etl_lib.training.evaluation.evaluate import evaluate
from etl_lib.training.evaluation.hypotheses import References, _transcribed
from etl_lib.training.evaluation.rates import count_errors, difference, resampled_groups, rows_by_range
from etl_lib.training.evaluation.verdicts import read_verdicts
from etl_lib.training.jobs.run import train
from etl_lib.training.model import models
from etl_lib.training.model.language import training_texts
from etl_lib.training.model.recognizer import Recognizer, Transcription
from tests.corpus import Corpus, wav
from tests.histories.commands import ask, succeed
from tests.training.test_job import cli

WORDS = ["red", "green", "blue", "black", "white", "grey"]
TEXTS = {f"u{n:03d}": " ".join(WORDS[(n + k * k) % 6] for k in range(2 + n % 5)) for n in range(60)}
TEST = dict(list(TEXTS.items())[10:])


@pytest.fixture
def corpus(tmp_path):
    corpus = Corpus(tmp_path / "corpus", 0)
    for number, (name, text) in enumerate(TEXTS.items()):
        who = {"speaker": f"s{number % 10}", "accent": "north" if number % 4 else "south"}
        corpus.add(name, text=text, split="test" if name in TEST else "train", seconds=0.8, **who)
    return corpus


@pytest.fixture
def sheet(tmp_path):
    def write(texts, name="heard.csv"):
        with open(tmp_path / name, "w", newline="") as file:
            csv.writer(file).writerows([("id", "hypothesis"), *texts.items()])
        return str(tmp_path / name)

    return write


def garbled(share, seed):
    random = np.random.default_rng(seed)

    def heard(word):
        return str(random.choice(["", "pink", f"{word} um"])) if random.random() < share else word

    return {name: " ".join(" ".join(map(heard, text.split())).split()) for name, text in TEST.items()}


def scored(dataset, *names, by=None, split="test", version=None):
    return evaluate(open_store(dataset), names, version, split, by)


@pytest.mark.parametrize("stored", [True, False])
def test_a_model_gets_the_features_that_it_learnt_from_after_a_switch(tmp_path, stored):
    class Echo(Recognizer):
        def _rows(self, feat, frames):
            for row in np.flatnonzero(frames):
                yield row, Transcription(feat[row, : frames[row]].tobytes().hex(), "")

    def heard(number):
        return _transcribed(References(store, open_version(store, number), "train"), "echo", Echo(design, None)).texts

    corpus, store = Corpus(tmp_path / "narrow"), open_store(tmp_path / "switched")
    for name in "ab":
        corpus.add(name, audio=wav(name, rate=8000), split="train")
    for setting in (stored, not stored):
        corpus.build(store.root, {"shards.features": setting})
    settings, tokenizer = (first := open_version(store, 1)).settings.explicit(), first.tokenizer_state
    design = models.Design.model_construct(
        features=settings.features, rounded=not stored, text=settings.text, tokenizer=tokenizer
    )
    assert heard(2) == heard(1)
    corpus.store.delete("b.wav")  # its record then stands in
    assert {key[1]: text == heard(1)[key] for key, text in heard(2).items()} == {"a": True, "b": False}


def test_rates_are_jiwers_in_all_and_by_a_column(dataset, sheet):
    heard = [garbled(0.1, 0), garbled(0.5, 1)]
    done = cli("evaluate", dataset, sheet(heard[0], "a.csv"), sheet(heard[1], "b.csv"), "--by", "Accent", "--json")
    found = json.loads(done.stdout)
    south = [name for name in TEST if int(name[1:]) % 4 == 0]
    for result, texts in zip(found["results"], heard, strict=True):
        for figures, names in ((result, TEST), (result["by"]["south"], south)):
            sides = [TEST[name] for name in names], [texts[name] for name in names]
            assert (figures["wer"], figures["cer"]) == pytest.approx((jiwer.wer(*sides), jiwer.cer(*sides)))
        assert {value: rates["utterances"] for value, rates in result["by"].items()} == {"north": 38, "south": 12}
    first, second = found["results"]
    low, high = second["difference"]["interval"]
    assert 0 < low < second["difference"]["wer"] == pytest.approx(second["wer"] - first["wer"])
    assert second["difference"]["wer"] < high
    assert ("difference" in first, second["difference"]["verdict"], found["resampled"]) == (False, "worse", "speakers")
    assert (found["warnings"], done.stderr) == ([], "")


def test_a_filter_chooses_what_is_scored(dataset, sheet):
    south = [name for name in TEST if int(name[1:]) % 4 == 0]
    heard = sheet({name: TEST[name] for name in (*south, "u011")})
    found = json.loads(cli("evaluate", dataset, heard, "--where", "accent = 'south'", "--json").stdout)
    assert (found["utterances"], found["left_out"], found["results"][0]["wer"], found["warnings"]) == (12, 0, 0, [])
    with pytest.raises(UsageError, match="No utterance of test fits"):
        evaluate(open_store(dataset), [heard], None, "test", None, "seconds > 99")


def test_many_numbers_are_put_in_ranges(tmp_path, sheet):
    corpus = Corpus(tmp_path / "corpus", 12, split="test", snr=lambda row: row / 2 if row else "")
    corpus.build(dataset := tmp_path / "dataset", {"checks.require_train": False})
    heard = sheet({name: row["text"] for name, row in corpus.rows.items() if name != "u000"})
    groups = scored(dataset, heard, by="snr")["results"][0]["by"]
    assert list(groups) == ["0.5 to 1.5", "2 to 2.5", "3 to 3.5", "4 to 4.5", "5 to 5.5", "(null)"]
    assert [rates["wer"] for rates in groups.values()] == [0, 0, 0, 0, 0, 1]
    assert not scored(dataset, heard, by="frames")["in_ranges"]
    assert list(rows_by_range(np.array([-np.inf, *range(12340, 12350), np.inf])))[1] == "12342 to 12343"


def test_people_see_the_commonest_errors_and_what_got_worse(dataset, sheet):
    worse = TEST | {"u010": "", "u011": TEST["u011"].replace("red", "rod")}
    names = sheet(TEST, "a.csv"), sheet(worse, "b.csv")
    second = scored(dataset, *names)["results"][1]
    assert {"reference": "red", "hypothesis": "rod", "count": 1} in second["errors"]
    assert [(row["id"], row["more_errors"]) for row in second["worse"]] == [("u010", 2), ("u011", 1)]
    shown = succeed("evaluate", dataset, *names, "--by", "speaker")
    assert all(text in shown for text in ("no clear change", "rod", "0 utterances got better and 2 worse", "s9"))


@pytest.mark.parametrize(
    ("header", "row", "encoding"),
    [
        ("ID;Hypothesis", "{};{}", "utf-8-sig"),
        ("hypothesis\tid", "{1}\t{0}", "utf-16"),
        ("id,hypothesis,", "{},{},", "utf-8"),
        ("id, hypothesis", "{}, {}, ", "utf-8"),
        ("id,reference,hypothesis", '{},ignored,"{}"', "utf-8"),
    ],
)
def test_the_text_rules_apply_to_a_file_however_it_was_saved(corpus, tmp_path, header, row, encoding):
    corpus.build(dataset := tmp_path / "dataset", {"text.replace": {"gray": "grey"}})
    typed = {
        name: text.replace("grey", "gray").title().replace(" ", ", ", 1) + " [noise]." for name, text in TEST.items()
    }
    lines = [header, *(row.format(*pair) for pair in typed.items()), ""]
    (tmp_path / "heard.csv").write_text("\r\n".join(lines), encoding)
    found = scored(dataset, str(tmp_path / "heard.csv"))
    assert (found["results"][0]["cer"], found["warnings"]) == (0, [])


def test_missing_ids_count_as_errors_and_unknown_ones_are_named(dataset, sheet):
    found = scored(dataset, sheet({name: TEST[name] for name in TEST if name != "u010"} | {"u000": "x", "typo": "y"}))
    (result,) = found["results"]
    assert (result["missing"], result["unknown"], result["wer"]) == (["u010"], ["u000", "typo"], 2 / found["words"])
    assert ["u010" in found["warnings"][0], "u000, typo" in found["warnings"][1]] == [True, True]


@pytest.mark.parametrize("order", [1, -1])
def test_an_identical_model_is_no_better_for_having_the_newer_rows(dataset, sheet, order):
    heard = garbled(0.3, 0)
    older = dict(list(heard.items())[:30])
    names = [sheet(older, "old.csv"), sheet(heard, "new.csv")][::order]
    found = scored(dataset, *names, by="accent")
    first, second = found["results"]
    assert first["wer"] == second["wer"] == pytest.approx(jiwer.wer([TEST[name] for name in older], [*older.values()]))
    assert (found["utterances"], found["left_out"], first["by"]) == (30, 20, second["by"])
    assert {"utterances": 30, "wer": 0, "verdict": "no clear change"}.items() <= second["difference"].items()
    assert (second["got_better"], second["got_worse"]) == (0, 0)
    assert "missing 20 of the 50 utterances, so those are left out" in found["warnings"][0]


def test_a_third_file_changes_no_verdict_and_files_with_nothing_in_common_are_refused(dataset, sheet):
    names = sheet(TEST, "a.csv"), sheet(garbled(0.5, 0), "b.csv"), sheet({"u059": "red"}, "c.csv")
    found = scored(dataset, *names)
    assert found["results"][1]["difference"] == scored(dataset, *names[:2])["results"][1]["difference"]
    assert [row["id"] for row in found["results"][2]["worse"]] == ["u059"]
    shown = cli("evaluate", dataset, *names).stdout
    assert all(text in shown for text in ("49 more left out", "on 50 utterances", "on 1 utterance"))
    with pytest.raises(UsageError, match="no utterance of test in common"):
        scored(dataset, names[2], sheet({"u010": "red"}))


@pytest.mark.parametrize("commonest", ["en", "tr"])
def test_each_row_is_normalised_by_its_own_language(tmp_path, sheet, commonest):
    corpus, typed = Corpus(tmp_path / "languages"), {"en": "IT IS", "tr": "ILIK İZ"}
    for number, language in enumerate(["en", "tr", commonest, commonest]):
        corpus.add(f"t{number}", text=typed[language], language=language, split="test")
        corpus.add(f"u{number}", text=typed[language], language=language, split="train")
    corpus.build(dataset := tmp_path / "dataset")
    heard = {name: row["text"] for name, row in corpus.rows.items() if row["split"] == "test"}
    assert scored(dataset, sheet(heard))["results"][0]["cer"] == 0
    store, other_rules = open_store(dataset), TextSettings(replace={"z": "s"})
    assert set(training_texts(store, open_version(store), other_rules)) == {"it is", "\u0131l\u0131k is"}


def test_an_older_version_keeps_its_own_references(corpus, dataset, sheet):
    corpus.add("u010", text="changed", split="test")
    corpus.build(dataset)
    assert [scored(dataset, sheet(TEST), version=n)["results"][0]["wer"] > 0 for n in (1, None)] == [False, True]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("id,text\nu010,a", {}, "no columns named id and hypothesis"),
        ("id,hypothesis\nu010,a\nu010,b", {}, "lines 2 and 3 give 'u010' different hypotheses"),
        ("id,hypothesis,confidence\nu010,a, b,0.9", {}, "line 2 has more cells"),
        ("id,hypothesis\nu010,a,0.9", {}, "line 2 has more cells"),
        ("id,hypothesis\n10,a", {}, "no id of the split test"),
        ("id,hypothesis\nu010,a", {"by": "age"}, "no column 'age'. The columns are .*accent"),
        ("id,hypothesis\nu010,a", {"split": "tset"}, "Its splits are"),
        (None, {}, "neither a model nor a CSV file"),
    ],
)
def test_bad_input_is_named(dataset, tmp_path, content, options, message):
    if content:
        (tmp_path / "heard.csv").write_text(content)
    with pytest.raises(UsageError, match=message):
        scored(dataset, str(tmp_path / "heard.csv"), **options)


def test_an_id_of_two_partitions_needs_its_partition(dataset, sheet, tmp_path):
    other = Corpus(tmp_path / "other", 0)
    other.add("u010", text="another text", split="test", seconds=0.9)
    other.build(dataset, partition="more")
    with pytest.raises(UsageError, match="is in the partitions main and more"):
        scored(dataset, sheet(TEST))
    rows = [f"{name},main,{text}" for name, text in TEST.items()]
    (tmp_path / "both.csv").write_text("\n".join(["id,partition,hypothesis", *rows, "u010,more,another text"]))
    assert scored(dataset, str(tmp_path / "both.csv"))["results"][0]["wer"] == 0


@pytest.mark.parametrize("speakers", [8, 30])
def test_the_interval_holds_when_errors_go_by_speaker(speakers):
    """Two models that are equally good, though each suits some speakers. Resampling utterances would cry wolf."""
    random, who = np.random.default_rng(0), np.repeat(np.arange(speakers), 20)
    kind, groups = resampled_groups(list(map(str, who)))

    def model():
        wrong = random.binomial(10, random.uniform(0.05, 0.5, speakers)[who])
        return count_errors(["a " * 10] * len(who), ["a " * (10 - n) for n in wrong])

    intervals = [difference(model(), model(), "wer", groups)[1] for _ in range(40)]
    assert (kind, sum(low <= 0 <= high for low, high in intervals) >= 35) == ("speakers", True)
    assert resampled_groups(["a", "b", ""] * 9)[0] == "utterances"


@pytest.fixture
def trained_to_say(dataset, own_trainer, sheet):
    """Runs the user's own trainer, which writes these hypotheses, and gives the verdict on its model."""
    code = (
        "import shutil; os.makedirs(sys.argv[1] + '/hypotheses'); "
        "os.path.exists(sys.argv[2]) and shutil.copy(sys.argv[2], sys.argv[1] + '/hypotheses/test.csv')"
    )

    def run(texts):
        outcome = train(dataset, None, own_trainer(code, "{output}", sheet(texts) if texts else "absent"), again=True)
        return compare(store := open_store(dataset), models.find_model(store, outcome.model.rpartition("/")[2]))

    return run


def test_a_new_model_is_set_against_the_best_earlier_one(dataset, trained_to_say):
    north_fails = {name: text if int(name[1:]) % 4 == 0 else "" for name, text in TEST.items()}
    found = [trained_to_say(answers) for answers in (garbled(0.5, 0), TEST, north_fails, None, TEST | {"u010": "x"})]
    assert [verdict.verdict for verdict in found] == [
        "first model",
        "better",
        "worse",
        "not compared",
        "no clear change",
    ]
    assert [verdict.against for verdict in found] == [None, found[0].model, found[1].model, None, found[1].model]
    assert dict(found[2].slices[0]) == {"column": "accent", "value": "north", "utterances": 38, "earlier": 0, "new": 1}
    assert "has no hypotheses/test.csv" in str(found[3])

    listed = ask("models", dataset)
    assert [(model["name"], model["comparison"]["verdict"]) for model in listed] == [
        (verdict.model, verdict.verdict) for verdict in reversed(found)
    ]
    assert "no clear change" in succeed("models", dataset)
    by_name, by_uri = scored(dataset, found[1].model, listed[-1]["uri"])["results"]
    assert (by_name["wer"], by_name["trained_on"], by_uri["wer"]) == (0, 0, found[1].earlier)

    succeed("forget", dataset, "--speaker", "s1", "--yes")
    assert not any(verdict.slices for verdict in read_verdicts(open_store(dataset)).values())


def test_a_test_split_that_has_grown_is_compared_where_both_models_answer(corpus, dataset, trained_to_say):
    trained_to_say(TEST)
    corpus.add("late", text="pink", split="test")
    corpus.build(dataset)
    found = trained_to_say(TEST | {"late": "pink"})
    assert (found.verdict, found.utterances) == ("no clear change", 50)
    assert found.notes[0].startswith("1 of the split's utterances are left out")


def test_a_stored_hypothesis_for_audio_that_was_since_replaced_is_left_out(corpus, dataset, trained_to_say):
    old, again = trained_to_say(TEST), dict.fromkeys(list(TEST)[:20], "pink")
    for name, text in again.items():
        corpus.add(name, text=text, split="test", audio=wav(f"{name} again", 0.8))
    corpus.build(dataset, confirm_removal=True)
    new = trained_to_say(TEST | again)
    difference = scored(dataset, old.model, new.model)["results"][1]["difference"]
    assert (new.verdict, new.utterances) == (difference["verdict"], difference["utterances"]) == ("no clear change", 30)


def test_a_model_that_answers_little_or_is_deleted_hides_no_regression(dataset, trained_to_say, tmp_path):
    good, _ = trained_to_say(TEST | {"u011": ""}), trained_to_say({"u010": TEST["u010"]})
    shutil.rmtree(tmp_path / "dataset/models/verdicts")
    bad = trained_to_say(garbled(0.5, 0) | {"u010": ""})
    assert (bad.verdict, bad.against) == ("worse", good.model)
    open_store(dataset).delete(f"models/finished/{good.model}.json")
    assert trained_to_say(TEST).against == bad.model


@pytest.mark.parametrize(("delimiter", "encoding"), [(";", "utf-8-sig"), ("\t", "utf-16"), (", ", "utf-8")])
def test_forget_reaches_hypotheses_in_any_form_that_is_scored(dataset, trained_to_say, tmp_path, delimiter, encoding):
    model = trained_to_say(TEST).model
    path, rows = (
        tmp_path / f"dataset/models/{model}/hypotheses/test.csv",
        [("Hypothesis", "ID"), *map(reversed, TEST.items())],
    )
    path.write_text("\n".join(["A title", *map(delimiter.join, rows)]), encoding)
    succeed("forget", dataset, "--id", "u010", "--yes")
    assert ("u010" in path.read_text(), scored(dataset, model)["warnings"]) == (False, [])


def test_what_a_model_was_trained_on_is_left_out(corpus, dataset, trained_to_say, tmp_path):
    model = trained_to_say(TEST | {"u000": TEXTS["u000"]}).model
    corpus.add("u000", split="test", text=TEXTS["u000"], seconds=0.8)
    corpus.build(dataset)
    honest = trained_to_say(TEST | {"u000": "pink"})
    assert (honest.utterances, honest.earlier, honest.new) == (50, 0, 0)
    found = scored(dataset, model, honest.model)
    assert (found["utterances"], found["results"][1]["difference"]["wer"]) == (50, 0)
    assert (found["results"][0]["trained_on"], "was trained on 1 of the 51" in found["warnings"][0]) == (1, True)
    succeed("expire", dataset, "--keep", "1")
    assert "may have been trained on" in scored(dataset, model)["warnings"][0]
