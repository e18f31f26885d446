"""The JSON of a version file of an earlier format, with the fields that today's `Version` has."""

from typing import Any

Fields = dict[str, Any]

_FUNCTIONS = ("decoding", "bandwidth", "encoding", "normalising", "tokenising", "listening")  # whose columns they have
_WITHDRAWN_WARNINGS = ("corrected", "unmoved_splits")


def migrated(fields: Fields) -> Fields:
    """Return today's fields. `format` stays as stored, since it also says how the version's other files are read."""
    return _from_format_2(_from_format_1(fields) if fields["format"] == 1 else fields)


def _from_format_1(fields: Fields) -> Fields:
    for partition in fields["partitions"].values():
        whole = {"id": 0, "digest": partition["digest"], "listed": partition["listed"], "index": fields["index"][0]}
        partition["parts"] = [whole]
        partition["settings"]["keep_columns"] = []  # that release kept none
    for finding in fields["findings"]:
        finding["new"] = fields["number"] == 1 or f"new in version {fields['number']}" in finding["message"]
    fields["settings"]["checks"]["listen"] = False
    return fields | {"memory": {"duplicate_audio": None, "repeated_ids": None}}  # so these checks look at every row


def _from_format_2(fields: Fields) -> Fields:
    for partition in fields["partitions"].values():
        partition["settings"].pop("move_splits", None)
        for part in partition["parts"]:
            part["digest"] = part["digest"] or None
            part["tallies"] = {"listening": part["fits"]} if part.get("fits") else {}
    if listener := fields.get("listener"):
        fields["models"] = {"listening": {"file": listener.pop("file", None), "facts": listener}}
    fields["revisions"] = dict.fromkeys(_FUNCTIONS, 1) | fields.get("revisions", {})
    checks = fields["settings"]["checks"]
    checks["accept"] = {
        pattern: [name for name in names if name not in _WITHDRAWN_WARNINGS]
        for pattern, names in checks.get("accept", {}).items()
    }
    for rule in fields["split_rules"].values():
        rule["asked"] = rule["why"] == "as split.by says" or rule["by"] == fields["settings"]["split"]["by"]
        rule["shared"] = None if rule["by"] == "utterance" else []
    return migrated_head(fields)


def migrated_head(fields: Fields) -> Fields:
    """Add the `cause`, which earlier formats give only in the words of `action`."""
    command, _, rest = fields["action"].partition(" ")
    return {"cause": {"command": command, "partition": rest if command in ("build", "repair") else None}} | fields
