"""The product's own functions. Each comes after those whose outputs it reads."""

from etl_lib.columns.bandwidth import BANDWIDTH
from etl_lib.columns.features import FEATURES
from etl_lib.columns.flac import FLAC
from etl_lib.columns.function import AudioFunction, Function, MappedFunction
from etl_lib.columns.listening import LISTENING
from etl_lib.columns.text import NORMALISING, TOKENISING

FUNCTIONS: tuple[Function, ...] = (
    FEATURES,
    BANDWIDTH,
    FLAC,
    NORMALISING,
    TOKENISING,
    LISTENING,
)
AUDIO_FUNCTIONS = [function for function in FUNCTIONS if isinstance(function, AudioFunction)]
MAPPED_FUNCTIONS = {function.name: function for function in FUNCTIONS if isinstance(function, MappedFunction)}
MAKERS = {column: function for function in FUNCTIONS for column in function.outputs.names}  # of each computed column

# Raise it when a release gives some stored row another split or verdict: the next run then works out all of them again.
JUDGING = {"judging": 2}
# Raise it when a release places a container's sound otherwise: the next run then decodes only those files again.
CLOCK = {"clock": 3}


def revisions() -> dict[str, int]:
    """Return those of this release, as a version stores them."""
    return {function.name: function.revision for function in FUNCTIONS} | JUDGING | CLOCK
