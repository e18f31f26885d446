"""Provides storage credentials from the Google Cloud or AWS connection that `dag.connection` names."""

import json
import os
from pathlib import Path
from typing import Any

from airflow.sdk import Connection, Context
from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.sdk.log import mask_secret

from etl_lib.errors import UsageError, quoting_no_data
from speech_etl_airflow.outcomes import failing_at_once

# Ignoring one of these would run as some other account than the connection means.
_UNSUPPORTED = ("key_secret_name", "credential_config_file", "impersonation_chain", "idp_issuer_url", "is_anonymous")


def storage_credentials(connection: str | None) -> dict[str, str]:
    """Return a connection's credentials, by the protocol that they are for.

    With none, storage uses its cloud's default credentials.
    """
    if connection is None:
        return {}
    try:
        found = Connection.get(connection)
    except AirflowNotFoundException:
        raise UsageError(f"dag.connection is {connection!r}, but Airflow has no such connection. Add it.") from None
    if found.conn_type in ("aws", "s3"):
        return {"s3": _s3_options(connection, found)}
    if key := _google_key(connection, found.extra_dejson):
        return {"gs": key}
    if found.conn_type != "google_cloud_platform":  # or the worker's own account would be used in its place
        raise UsageError(
            f"Connection {connection!r} has the type {found.conn_type}, and no service account key. "
            "Give dag.connection one of type aws or google_cloud_platform."
        )
    return {}


def _s3_options(connection: str, found: Connection) -> str:
    extra = found.extra_dejson
    if extra.get("role_arn"):
        raise UsageError(
            f"Connection {connection!r} sets role_arn, which speech-etl cannot use. Give the worker that role."
        )
    options = {
        "key": found.login or extra.get("aws_access_key_id"),
        "secret": found.password or extra.get("aws_secret_access_key"),
        "token": extra.get("aws_session_token"),
        "profile": extra.get("profile_name"),
        "endpoint_url": extra.get("service_config", {}).get("s3", {}).get("endpoint_url") or extra.get("endpoint_url"),
        "client_kwargs": {name: extra[name] for name in ("region_name", "verify") if extra.get(name) not in (None, "")},
    }
    if found.host and not options["endpoint_url"]:  # or the data would go to Amazon's bucket of that name
        raise UsageError(
            f"Connection {connection!r} has a host, which an AWS connection does not use. "
            "Put the store's address in the extra endpoint_url, or clear the host."
        )
    mask_secret([secret for secret in (options["secret"], options["token"]) if secret])
    return json.dumps({name: value for name, value in options.items() if value})


def _google_key(connection: str, extra: dict[str, Any]) -> str | None:
    """Return the service account's key, as JSON."""
    fields = {name.removeprefix("extra__google_cloud_platform__"): value for name, value in extra.items() if value}
    if unsupported := [name for name in _UNSUPPORTED if name in fields]:
        raise UsageError(
            f"Connection {connection!r} sets {unsupported[0]}, which speech-etl cannot use. "
            "Give it keyfile_dict or key_path, or neither for Google's default credentials."
        )
    if not (field := next((name for name in ("keyfile_dict", "key_path") if name in fields), None)):
        return None
    try:
        content = Path(fields[field]).read_bytes() if field == "key_path" else fields[field]
        key = content if isinstance(content, dict) else json.loads(content)
        mask_secret(key["private_key"].splitlines())
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(
            f"Connection {connection!r}: {field} does not give a service account's JSON key. Correct the connection."
        ) from None
    return json.dumps(key)


def use_connection(connection: str | None, context: Context) -> None:
    """Put the credentials in the environment before a task.

    Its process is its own, and a local training job inherits the environment.
    """
    with failing_at_once(), quoting_no_data():
        for protocol, credentials in storage_credentials(connection).items():
            from etl_lib.storage.key import KEY_VARIABLE, S3_VARIABLE

            os.environ[KEY_VARIABLE if protocol == "gs" else S3_VARIABLE] = credentials
