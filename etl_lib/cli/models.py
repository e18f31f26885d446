"""Defines `models` and `evaluate`."""

import logging
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from etl_lib.cli.options import DatasetArgument, JsonOption, VersionOption
from etl_lib.cli.screen import say, say_json, say_table
from etl_lib.wording import plural, shorten

log = logging.getLogger(__name__)

_VALUES, _EXAMPLES = 30, 5  # shown to people; --json has more


def models(dataset: DatasetArgument, as_json: JsonOption = False) -> None:
    """List a dataset's models, newest first."""
    from etl_lib.catalog.forgotten import read_forgotten
    from etl_lib.catalog.history import forgotten_numbers, read_version
    from etl_lib.storage import open_store
    from etl_lib.training.evaluation.verdicts import read_verdicts
    from etl_lib.training.model.models import list_models, with_heirs

    current = read_version(store := open_store(dataset))  # a mistyped dataset is an error, not one with no models
    stored, verdicts = list_models(store)[::-1], read_verdicts(store)
    learners = read_forgotten(store, forgotten_numbers(store), current).models
    starts = {model.name: model.run.started_from for model in stored if model.run}
    certain = with_heirs({name: learner.certain for name, learner in learners.items()}, starts)
    marks = {name: "yes" if is_certain else "perhaps" for name, is_certain in certain.items()}
    if as_json:
        hidden = {"format", "recipe"}
        compared = {name: verdict.model_dump(mode="json", exclude=hidden) for name, verdict in verdicts.items()}
        say_json(
            [
                model.model_dump(mode="json", exclude=hidden)
                | {"uri": model.uri, "comparison": compared.get(model.name), "forgotten": marks.get(model.name)}
                for model in stored
            ]
        )
        return
    if not stored:
        say("The dataset has no models. `speech-etl train` makes one.")
        return
    splits = sorted({split for model in stored for split in model.metrics})
    say_table(
        (
            *("model", "version", "created (UTC)", "trainer"),
            *(f"{split} WER" for split in splits),
            *("verdict", "learnt from forgotten data" * bool(marks)),
        ),
        [
            (
                *(
                    model.name,
                    str(model.version),
                    f"{model.created:%Y-%m-%d %H:%M}",
                    "built-in" if model.run else "own",
                ),
                *(_percent(model.metrics.get(split, {}), "wer") for split in splits),
                verdicts[model.name].verdict if model.name in verdicts else "",
                marks.get(model.name, ""),
            )
            for model in stored
        ],
        text_columns=(0, 2, 3, 4 + len(splits), 5 + len(splits)),
    )
    say("\nEach rate is on the model's own version. `speech-etl evaluate` scores models on the same utterances.")


def evaluate(
    dataset: DatasetArgument,
    names: Annotated[
        list[str],
        typer.Argument(metavar="MODEL_OR_CSV...", help="Models' names or URIs, or CSV files of id and hypothesis."),
    ],
    version: VersionOption = None,
    split: Annotated[str, typer.Option(metavar="NAME", help="The split to score on.")] = "test",
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Give the rates for each of its values.")] = None,
    where: Annotated[str | None, typer.Option(metavar="FILTER", help="Score only the utterances that pass.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Score models on the same utterances, and compare each with the first."""
    from etl_lib.storage import open_store
    from etl_lib.training.evaluation import evaluate as evaluation

    found = evaluation.evaluate(open_store(dataset), names, version, split, by, where)
    if as_json:
        say_json(found)
    else:
        _say_rates(found)
        _say_slices(found)
        for number, result in enumerate(found["results"], 1):
            _say_examples(number, result)
    for warning in found["warnings"]:
        log.warning("Warning: %s", warning)


def _percent(figures: Mapping[str, Any], rate: str) -> str:
    return f"{figures[rate]:.1%}" if rate in figures else "-"


def _say_rates(found: Mapping[str, Any]) -> None:
    size, leading = f"{plural(found['utterances'], 'utterance')}, {plural(found['words'], 'word')}", found["leading"]
    left_out = f"; {found['left_out']:,} more left out" if found["left_out"] else ""
    where = f", where {found['where']}" if found["where"] else ""
    say("{dataset}, version {version}, split {split}".format(**found) + f"{where}: {size}{left_out}\n")

    def change(result: Mapping[str, Any]) -> str:
        if not (own := result.get("difference")):
            return ""
        low, high = own["interval" if leading == "wer" else "cer_interval"]
        rows = f" on {plural(own['utterances'], 'utterance')}" if found["left_out"] else ""
        return f"{own['verdict']}: {100 * own[leading]:+.1f} ({100 * low:+.1f} to {100 * high:+.1f}){rows}"

    has_rivals = len(found["results"]) > 1
    say_table(
        ("", "model", "WER", "CER", "greedy WER", f"{leading.upper()} against 1" * has_rivals),
        [
            (
                str(number),
                shorten(result["name"], 40),
                *(_percent(result, r) for r in ("wer", "cer", "greedy_wer")),
                change(result),
            )
            for number, result in enumerate(found["results"], 1)
        ],
        text_columns=(1, 5),
    )
    if has_rivals:
        say(f"\nDifferences are in points, with a 95% interval from resampling {found['resampled']}.")


def _say_slices(found: Mapping[str, Any]) -> None:
    if not found["by"]:
        return
    slices, rates = [result["by"] for result in found["results"]], ("wer", "cer")
    values = list(slices[0])
    if not found["in_ranges"]:
        values.sort(key=lambda value: -slices[0][value]["utterances"])
    say()
    say_table(
        (found["by"], "utterances", *(f"{r.upper()} {n}" for r in rates for n in range(1, len(slices) + 1))),
        [
            (
                *(shorten(value, 40) or "(none)", f"{slices[0][value]['utterances']:,}"),
                *(_percent(own_rates[value], rate) for rate in rates for own_rates in slices),
            )
            for value in values[:_VALUES]
        ],
    )
    if len(values) > _VALUES:
        say(f"  and {len(values) - _VALUES:,} more; see --json")


def _say_examples(number: int, result: Mapping[str, Any]) -> None:
    if result["errors"]:
        say(f"\nThe commonest errors of {number}:")
        rows = [
            (f"{error['count']:,}", error["reference"] or "(nothing)", error["hypothesis"] or "(nothing)")
            for error in result["errors"][:_EXAMPLES]
        ]
        say_table(("times", "said", "heard"), rows, text_columns=(1, 2))
    if "worse" in result:
        better = plural(result["got_better"], "utterance")
        say(f"\nFrom 1 to {number}, {better} got better and {result['got_worse']:,} worse.")
        for utterance in result["worse"][:_EXAMPLES]:
            say(f"  {utterance['id']}")
            for who, text in (
                ("said", utterance["reference"]),
                (1, utterance["first"]),
                (number, utterance["hypothesis"]),
            ):
                say(f"    {who:<6}{text}")
