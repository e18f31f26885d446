"""What a run has to do about a dataset's annotations."""

from collections.abc import Iterator

from etl_lib.building.changes.redacting import redacted
from etl_lib.building.changes.survey import Survey
from etl_lib.catalog.version import Annotations, Snapshot
from etl_lib.columns.annotations import changed_ids, read_annotations, write_annotations
from etl_lib.errors import DataError
from etl_lib.storage import Store


def newly_annotated(store: Store, base: Snapshot, draft: Snapshot) -> Iterator[str]:
    """Yield the ids whose annotations differ between the two."""
    for name in base.annotations.keys() | draft.annotations.keys():
        if (before := base.annotations.get(name)) != (after := draft.annotations.get(name)):
            yield from changed_ids(read_annotations(store, before), read_annotations(store, after))


def renewed_annotations(store: Store, found: Survey) -> dict[str, Annotations]:
    """Return the draft's annotations, written again where a copy is damaged or a new redaction may reach them."""
    rules = [rule for rule in found.draft.settings.text.redact if rule not in found.base.settings.text.redact]
    renewed: dict[str, Annotations | None] = dict(found.draft.annotations)
    for name, annotations in found.draft.annotations.items():
        lost = [file.path in found.damaged for file in annotations.files]
        if all(lost) and not found.request.confirm_removal:
            raise DataError(
                f"The annotations of partition {name}, in {store.uri(annotations.files[0].path)}, are lost, and so is "
                "their copy. Restore one. To go on without them, add --confirm-removal, and then annotate again."
            )
        if all(lost):
            renewed[name] = None
        elif rules or any(lost):
            rows = redacted(read_annotations(store, annotations), rules)
            renewed[name] = write_annotations(store, rows, annotations.columns)
    return {name: annotations for name, annotations in renewed.items() if annotations}
