"""A mark for tests that would prove nothing more on the other backends."""

import pytest


def only_on(*backends):
    """Give the fixture `place` only these of "folder", "gcs" and "s3"."""
    return pytest.mark.parametrize("place", backends, indirect=True)
