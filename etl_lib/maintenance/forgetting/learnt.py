"""Taking utterances that have left the dataset out of what models keep beside their weights."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from etl_lib.catalog import history
from etl_lib.catalog.forgotten import Forgotten
from etl_lib.catalog.leases import Lease
from etl_lib.catalog.version import Version
from etl_lib.errors import DataError, UsageError
from etl_lib.maintenance.forgetting.hypotheses import cleaned_hypotheses
from etl_lib.maintenance.own_files import model_names
from etl_lib.storage import Store, open_store
from etl_lib.text.subwords import without_pieces
from etl_lib.training.evaluation import verdicts
from etl_lib.training.jobs import claims
from etl_lib.training.jobs.contract import ERROR
from etl_lib.training.model import models
from etl_lib.training.model.language import learn_language, training_texts


def find_models(store: Store) -> dict[str, Version | None]:
    """Return each model's name, with the version that it learnt from if that is known."""
    found, stored = dict[str, Version | None](), set(history.version_numbers(store))
    for name in model_names(store):
        record = None
        with suppress(DataError, UsageError):
            record = read_card(store, name) or models.find_model(store, name) or claims.last_claim(store, name)
        numbers = {record.version} & stored if record else ()
        version = next(history.readable(store, numbers), None)
        found[name] = version if version and version.languages else None
    return found


def read_card(store: Store, name: str) -> models.Card | None:
    with suppress(DataError, UsageError):
        return models.read_card(open_store(models.output_uri(store, name)))
    return None


def remove_words(lease: Lease, names: Collection[str], listed: Forgotten, pieces: frozenset[str]) -> None:
    """Take forgotten names out of the errors of these models' jobs, and the pieces out of their vocabularies."""
    store = lease.store
    for name in names:
        with suppress(FileNotFoundError):
            error = store.read(path := f"models/{name}/{ERROR}").decode(errors="replace")
            if (redacted := listed.redact(error)) != error:
                lease.held_store.write(path, redacted.encode())
        if (card := read_card(store, name)) and not card.design.text.bpe_model:
            design = card.design.model_copy(update={"tokenizer": without_pieces(card.design.tokenizer, pieces)})
            if design != card.design:
                content = card.model_copy(update={"design": design}).model_dump_json(indent=1).encode()
                lease.held_store.write(f"models/{name}/{models.CARD}", content)


def clean_models(lease: Lease, outdated: Mapping[str, Version | None], kept: Collection[int]) -> None:
    """Take out of these models all that no kept version has."""
    for path, content in cleaned_hypotheses(lease.store, outdated, kept, Forgotten()):
        lease.held_store.write(path, content)
    learn_again(lease, outdated, history.read_version(lease.store))


def learn_again(lease: Lease, outdated: Mapping[str, Version | None], current: Version) -> None:
    """Learn these models' language models from what is left of their versions, and take away their verdicts' slices.

    The text of an expired version is gone, so what the current version has of the same partitions stands in for it.
    """
    store, expired = lease.store, history.expired_numbers(lease.store)
    for name, version in outdated.items():
        if store.size(path := f"models/{name}/{models.LANGUAGE}") is None:
            continue
        if card := read_card(store, name):
            if not version or version.number in expired:
                own = current.partitions.keys() & (version or current).languages
                version = current.but(partitions={key: current.partitions[key] for key in own})
            language = learn_language(training_texts(store, version, card.design.text), card.design.tokenizer)
            lease.held_store.write(path, models.pack(language))
        # With no card, a job is about to write that, or was killed just before.
        elif not ((claim := claims.last_claim(store, name)) and claims.is_leased(store, claim)):
            lease.held_store.delete(path)
    for name, verdict in verdicts.read_verdicts(store, set(outdated)).items():
        if verdict.slices:
            lease.held_store.write(verdicts.path_of(name), verdicts.encode(verdict.model_copy(update={"slices": ()})))
