"""A version's report: one HTML page that needs no network and runs no script."""

import logging
import re
from collections.abc import Sequence
from datetime import UTC, datetime

from etl_lib.catalog import history
from etl_lib.catalog.files import unique_name
from etl_lib.catalog.version import Snapshot
from etl_lib.checks.lists import store_lists
from etl_lib.checks.review import Review
from etl_lib.errors import Stopped, UsageError
from etl_lib.report.contents import Page
from etl_lib.report.evidence import CLIP_SECONDS
from etl_lib.report.figures import LIMITS, Figures, gather
from etl_lib.report.prose import template
from etl_lib.report.suspects import store_stopped
from etl_lib.schema.findings import Finding
from etl_lib.storage import Store

log = logging.getLogger(__name__)

# Stopped runs have a folder of their own, where names sort by time. The number is the version that the run wanted.
_STOPPED = "reports/stopped"
_STOPPED_NAME = re.compile(rf"{_STOPPED}/\d{{8}}T[\d.]+Z-(\d+)-\w+\.html")


def write_report(store: Store, version: Snapshot, base: Snapshot, figures: Figures) -> str:
    """Write the page, and return its path. A version with a failure among its findings is a run that was stopped."""
    contents = Page(store, version, figures, base if base.number else None)
    folder = f"{_STOPPED}/{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-" if contents.stopped else "reports/"
    path = f"{folder}{version.number:06d}-{unique_name()}.html"
    store.write(path, template("page.html").render(page=contents, limits=LIMITS, clip_seconds=CLIP_SECONDS).encode())
    return path


def stop(review: Review, failures: Sequence[Finding]) -> Stopped:
    """Write the report of a run that may not publish, and return the error that ends it."""
    draft = review.draft.but(findings=(*failures, *review.draft.findings))
    store_lists(review, failures)
    store_stopped(review, failures)
    report = write_report(review.store, draft, review.base, gather(review))
    lines = [line for finding in failures for line in (finding.message, *(f"  {worst}" for worst in finding.worst))]
    lines += [f"Warning: {finding.message}" for finding in review.draft.findings if finding.new]  # one may be the cause
    lines.append("`speech-etl show --stopped` lists the utterances, with --findings or --rejects.")
    lines.append(f"Nothing was published. The run's report is {review.store.uri(report)}")
    return Stopped("\n".join(lines), report, [(finding.check, finding.message) for finding in failures])


def find_report(store: Store, version: int | None, stopped: bool) -> str:
    """Return the path of a version's report, by default the current one's, or of the last stopped run's."""
    if version is not None:
        if stopped:
            raise UsageError("A run that was stopped has no version. Choose one of --version and --stopped.")
        return _report_of(store, history.read_version(store, version))
    stop = last_stop(store)
    if stop and (stopped or not history.latest_number(store)):
        return stop[0]
    current = history.read_version(store)
    if stopped:
        raise UsageError(f"The gate has stopped no run of {store.root}. Leave --stopped out for the current version.")
    if stop and stop[1] > current.number:
        log.warning("The gate stopped a run after version %d. Add --stopped for its report.", current.number)
    return _report_of(store, current)


def last_stop(store: Store) -> tuple[str, int] | None:
    """Return the report of the last run that the gate stopped, and the number that the run wanted."""
    stops = [match for path in store.paths(_STOPPED) if (match := _STOPPED_NAME.fullmatch(path))]
    return (stops[-1][0], int(stops[-1][1])) if stops else None


def _report_of(store: Store, version: Snapshot) -> str:
    if not version.report and version.number in history.expired_numbers(store):
        raise UsageError(f"Version {version.number} of {store.root} has expired, and its report has gone with it.")
    if not version.report:
        raise UsageError(f"Version {version.number} of {store.root} has no report. `speech-etl show` has its figures.")
    return version.report
