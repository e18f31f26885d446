"""Words the result of training for people."""

from etl_lib.training.jobs.run import TrainResult


def describe(outcome: TrainResult) -> str:
    lines = [f"{'Model' if outcome.trained else 'Stored model'} of version {outcome.version}: {outcome.model}"]
    width = max(map(len, outcome.metrics), default=0)
    for split, figures in outcome.metrics.items():
        rates = sorted({"wer", "cer"} & set(figures), key=lambda rate: rate != outcome.leading)
        cells = [f"{rate.upper()} {figures[rate]:6.1%}" for rate in rates]
        if (greedy := f"greedy_{outcome.leading}") in figures:
            cells.append(f"greedy {outcome.leading.upper()} {figures[greedy]:6.1%}")
        if "utterances" in figures:
            cells.append(f"{figures['utterances']:,} utterances")
        lines.append(f"  {split:<{width}}  {'   '.join(cells)}")
    if run := outcome.run:
        if not outcome.metrics:
            lines.append("The dataset has no split but train, so there are no error rates.")
        kept = f"step {run.kept_step:,}, the best on {' and '.join(run.chosen_on)}"
        lines += [
            f"Trained {run.epochs:,} epochs ({run.steps:,} steps) in {run.seconds:,.0f} s on {', '.join(run.devices)}; "
            f"{run.input_wait:.0%} of the steps' time was spent waiting for input.",
            f"Kept {kept if run.chosen_on else 'the last checkpoint, since there is no dev split to choose by'}.",
        ]
    return "\n".join(lines)
