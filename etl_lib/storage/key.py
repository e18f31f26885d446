"""The credentials that a process, and so its children, may hold in the environment."""

import json
import os
import re

KEY_VARIABLE = "SPEECH_ETL_GCS_KEY"  # a service account's, as JSON
S3_VARIABLE = "SPEECH_ETL_S3_OPTIONS"  # arguments of s3fs's file system, as JSON


def without_key(text: str) -> str:
    """Hide the secrets. Airflow would mask them in a task's log, but not in its worker's copy of that."""
    options = json.loads(os.environ.get(S3_VARIABLE) or "{}")
    lines = re.findall(r"(?<=\\n)[\w+/=]{16,}", os.environ.get(KEY_VARIABLE, ""))
    for secret in filter(None, (*lines, options.get("secret"), options.get("token"))):
        text = text.replace(secret, "***")
    return text
