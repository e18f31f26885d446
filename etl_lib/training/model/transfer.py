"""Starts training from an earlier model, whose vocabulary may differ."""

from etl_lib.errors import UsageError
from etl_lib.settings import TrainSettings
from etl_lib.storage import Store, open_store
from etl_lib.training.model.models import Arrays, Design, list_models, read_card, read_weights

LATEST = "latest"


def find_start(store: Store, settings: TrainSettings, design: Design) -> str | None:
    """Return the URI of the model to start from. `latest` is the dataset's newest that fits, or none."""
    start_from = settings.start_from
    if start_from == LATEST:
        uris = (model.uri for model in reversed(list_models(store)) if model.run)
        return next((uri for uri in uris if not _misfit(uri, settings, design)), None)
    if start_from and (misfit := _misfit(start_from, settings, design)):
        raise UsageError(f"train.start_from: {start_from} was made with another {misfit}. Use the same, or unset it.")
    return start_from


def _misfit(uri: str, settings: TrainSettings, new: Design) -> str | None:
    card = read_card(open_store(uri))
    pairs = {
        "train.preset": (card.settings.get("preset", TrainSettings().preset), settings.preset),
        "checks.stride": (card.design.stride, new.stride),
        "features.*": (card.design.features, new.features),
    }
    return next((name for name, (before, now) in pairs.items() if before != now), None)


def carry_over(uri: str, design: Design, fresh: Arrays) -> Arrays:
    """Return the earlier model's weights.

    Outputs are matched by their tokens' text, and new tokens start fresh and rare.
    """
    folder = open_store(uri)
    card = read_card(folder)
    weights = read_weights(folder, card)
    kernel, bias = fresh["logits.kernel"] / 10, fresh["logits.bias"] + weights["logits.bias"].min()
    old_ids = {text: token for token, text in enumerate(card.design.tokenizer.vocabulary)}
    for token, text in enumerate(design.tokenizer.vocabulary):
        if (old := old_ids.get(text)) is not None:
            kernel[..., token], bias[..., token] = weights["logits.kernel"][..., old], weights["logits.bias"][..., old]
    return weights | {"logits.kernel": kernel, "logits.bias": bias}
