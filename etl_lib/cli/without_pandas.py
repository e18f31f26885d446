"""Hides pandas from a build, in which PyArrow would import it only to ask whether a list is one of its types."""

import sys


class _NoPandas:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def hide_pandas() -> None:
    sys.meta_path.insert(0, _NoPandas())


def show_pandas() -> None:
    """The user's functions may need it."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _NoPandas)]
