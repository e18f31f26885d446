"""Defines every setting, with its default and its limits.

The string under a field is its description. `make docs` copies it to docs/reference/settings.md, and its links
are relative to that page.
"""

from etl_lib.settings.dag import DagSettings
from etl_lib.settings.dataset import DatasetSettings, SplitSettings
from etl_lib.settings.features import Analysis, FeatureSettings
from etl_lib.settings.functions import FunctionSettings
from etl_lib.settings.layers import KEYS, Override, Settings, from_mapping, read_overrides, resolve
from etl_lib.settings.source import SourceSettings
from etl_lib.settings.text import TextSettings
from etl_lib.settings.train import TrainSettings

__all__ = [
    "KEYS",
    "Analysis",
    "DagSettings",
    "DatasetSettings",
    "FeatureSettings",
    "FunctionSettings",
    "Override",
    "Settings",
    "SourceSettings",
    "SplitSettings",
    "TextSettings",
    "TrainSettings",
    "from_mapping",
    "read_overrides",
    "resolve",
]
