"""A run that lists no source: the steps of a build, for a draft with other exclusions or fewer partitions."""

from collections.abc import Callable

from etl_lib.building.build import carry_out
from etl_lib.building.changes.survey import Survey
from etl_lib.building.runtime.request import Request
from etl_lib.building.runtime.run import Idle, Outcome, Run
from etl_lib.building.runtime.scratch import tidy
from etl_lib.building.steps.manifest import manifest
from etl_lib.building.steps.publish import publish, uncommitted
from etl_lib.catalog import history
from etl_lib.catalog.leases import local_run_id
from etl_lib.catalog.version import Version
from etl_lib.columns.function import JUDGING
from etl_lib.storage import Store
from etl_lib.storage.archives import Archives


def publish_edit(store: Store, action: str, edit: Callable[[Version], Version]) -> Outcome:
    """Publish the current version as `edit` makes it. After a lost race, the winner's version is edited."""
    run_id = local_run_id()

    def look(store: Store, request: Request, traces: history.Traces, archives: Archives) -> Survey:
        base = history.read_version(store, traces.last)
        draft = (edited := edit(base)).next(traces.last + 1, "", action)
        idle: Idle | None = "unchanged" if edited == base else None
        return Survey(request, traces, base, _unplanned(draft), frozenset(), archives, idle)

    def prepare(request: Request) -> Run:
        return carry_out(manifest(request, run_id, look))

    try:
        return publish(prepare(_request(store)), prepare)
    except BaseException:
        tidy(store, run_id)
        raise


def with_exclusions(store: Store, base: Version, draft: Version) -> Version:
    """The draft, with the parts and shards that its list calls for. The caller holds a lease, and commits it."""
    run_id = local_run_id()

    def look(store: Store, request: Request, traces: history.Traces, archives: Archives) -> Survey:
        return Survey(request, traces, base, _unplanned(draft), frozenset(), archives)

    try:
        return uncommitted(carry_out(manifest(_request(store), run_id, look)))
    finally:
        tidy(store, run_id)


def _unplanned(draft: Version) -> Version:
    """The steps correct an earlier release's splits and verdicts, which needs no source."""
    return draft.but(packs=(), revisions=draft.revisions | JUDGING)


def _request(store: Store) -> Request:
    return Request(source="", dataset=store.root, partition="")
