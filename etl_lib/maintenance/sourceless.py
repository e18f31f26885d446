"""A run that lists no source: the steps of a build, for a draft with other exclusions or fewer partitions."""

from collections.abc import Callable
from typing import TypeVar

from etl_lib.building.build import carry_out
from etl_lib.building.changes.survey import Survey
from etl_lib.building.runtime.request import BaseRequest
from etl_lib.building.runtime.run import Idle, Outcome, Run
from etl_lib.building.runtime.scratch import tidy
from etl_lib.building.steps.compute import Given
from etl_lib.building.steps.manifest import start_run
from etl_lib.building.steps.publish import publish, uncommitted
from etl_lib.catalog import history
from etl_lib.catalog.leases import local_run_id
from etl_lib.catalog.version import Cause, Draft, Version
from etl_lib.columns.registry import JUDGING
from etl_lib.columns.user.order import check_functions, declared
from etl_lib.storage import Store
from etl_lib.storage.archives import Archives

Whole = TypeVar("Whole", Version, Draft)


def publish_edit(
    store: Store, cause: Cause, action: str, edit: Callable[[Version], Version], given: Given | None = None
) -> Outcome:
    """Publish the current version as `edit` makes it. After a lost race, the winner's version is edited."""
    run_id = local_run_id()

    def surveyor(store: Store, known_numbers: history.StoredNumbers, archives: Archives) -> Survey:
        base = history.read_version(store, known_numbers.last)
        draft = (edited := _declaring(edit(base), given or {})).next(known_numbers.last + 1, cause, action)
        idle: Idle | None = "unchanged" if edited == base else None
        return Survey(
            BaseRequest(dataset=store.root),
            known_numbers,
            base,
            _unplanned(draft),
            frozenset(),
            archives,
            idle,
            given=given or {},
        )

    def prepare() -> Run:
        return carry_out(start_run(store, surveyor, run_id), given=given)

    try:
        return publish(prepare(), lambda _: prepare())
    except BaseException:
        tidy(store, run_id)
        raise


def with_exclusions(store: Store, base: Version, draft: Draft, given: Given | None = None) -> Draft:
    """Return the draft, with the parts and shards that its list calls for. The caller holds a lease, and commits it."""
    run_id = local_run_id()

    def surveyor(store: Store, known_numbers: history.StoredNumbers, archives: Archives) -> Survey:
        request, unplanned = BaseRequest(dataset=store.root), _unplanned(_declaring(draft, given or {}))
        return Survey(request, known_numbers, base, unplanned, frozenset(), archives, given=given or {})

    try:
        return uncommitted(carry_out(start_run(store, surveyor, run_id), given=given))
    finally:
        tidy(store, run_id)


def _declaring(version: Whole, given: Given) -> Whole:
    """Give a version the functions that the command has the settings of."""
    version = version.but(functions=declared(version.functions, given))
    check_functions(version, version.columns, given)
    return version


def _unplanned(draft: Draft) -> Draft:
    """Make a draft ready for the steps, with today's revision of splits and verdicts, which needs no source."""
    return draft.but(packs=(), revisions=draft.revisions | JUDGING)
