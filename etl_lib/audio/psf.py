"""The functions of python_speech_features, loaded without SciPy.

That package imports SciPy for one DCT, which takes longer than all the spot checks of a small build. This is a private
copy of its two modules, whose DCT is NumPy's. The package as others import it stays as it is.
"""

import builtins
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace
from typing import Any

import numpy as np

_PACKAGE = "python_speech_features"


def _dct(values: np.ndarray, **_: object) -> np.ndarray:
    """Return each row's orthonormal DCT-II. It goes by an FFT, so that it shares nothing with the kernel's matrix."""
    count = values.shape[1]
    turned = np.fft.rfft(values, 2 * count)[:, :count] * np.exp(-0.5j * np.pi * np.arange(count) / count)
    return turned.real * np.sqrt(np.where(np.arange(count), 2, 1) / count)


def _load(name: str, imports: dict[str, object]) -> Any:
    """Run one of the package's modules, giving it these in place of the modules that they are named for."""
    package = find_spec(_PACKAGE)
    spec = package and PathFinder.find_spec(f"{_PACKAGE}.{name}", package.submodule_search_locations)
    if not spec or not spec.loader:
        raise ModuleNotFoundError(f"No module named {_PACKAGE!r}", name=_PACKAGE)

    def load(wanted: str, *arguments: Any) -> object:
        return imports.get(wanted) or __import__(wanted, *arguments)

    module = module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": load}
    spec.loader.exec_module(module)
    return module


_base = _load(
    "base", {_PACKAGE: SimpleNamespace(sigproc=_load("sigproc", {})), "scipy.fftpack": SimpleNamespace(dct=_dct)}
)
_base.get_filterbanks = lru_cache(maxsize=8)(_base.get_filterbanks)  # it is most of the work for a short clip

mfcc, fbank, delta = _base.mfcc, _base.fbank, _base.delta
