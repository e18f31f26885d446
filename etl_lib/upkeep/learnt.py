"""Taking forgotten utterances out of what models keep beside their weights: language models, and verdicts' slices."""

from collections.abc import Callable, Collection
from contextlib import suppress

from etl_lib.catalog import history
from etl_lib.catalog.forgotten import Forgotten
from etl_lib.catalog.version import Version
from etl_lib.errors import DataError, UsageError
from etl_lib.storage import Store, open_store
from etl_lib.training import claims, models, verdicts
from etl_lib.training.language import learn_language, training_texts
from etl_lib.upkeep.erasure import is_forgotten


def clean_models(
    guarded: Callable[[], Store],
    listed: Forgotten,
    altered: Collection[int],
    damaged: Collection[int],
    current: Version,
) -> None:
    """Call it before the versions are rewritten, so that a second run still finds them `altered`.

    Nothing tells whom an expired version held. Its models' language models are learnt anew from the current version.
    """
    store = guarded()
    kept = set(history.version_numbers(store)) - history.expired_numbers(store) - set(damaged)
    for path in store.paths("models"):
        if not path.endswith(f"/{models.LANGUAGE}"):
            continue
        name = path.removeprefix("models/").removesuffix(f"/{models.LANGUAGE}")
        card = None
        with suppress(DataError, UsageError):
            card = models.read_card(open_store(models.output_uri(store, name)))
        if not card:  # a job is about to write it, or was killed just before
            if not ((claim := claims.last_claim(store, name)) and claims.is_leased(store, claim)):
                guarded().delete(path)
        elif card.version in altered or card.version not in kept:
            version = history.read_version(store, card.version) if card.version in kept else current
            texts = training_texts(store, version, card.design.text, lambda rows: is_forgotten(rows, listed))
            content = models.pack(learn_language(texts, card.design.tokenizer))
            guarded().write(path, content)
    for name, found in verdicts.read_verdicts(store).items():
        if found.slices and (found.version in altered or found.version not in kept):
            guarded().write(verdicts.path_of(name), verdicts.encode(found.model_copy(update={"slices": ()})))
