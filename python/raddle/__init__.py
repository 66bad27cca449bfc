"""Matrix products for NVIDIA GPUs. Import `raddle.torch`, `raddle.jax` or `raddle.transformers`."""

from . import _native, _nvrtc

__all__ = ["__version__"]

__version__: str = _native.version

for _folder in _nvrtc.wheel_folders():  # nothing is opened until a kernel is needed
    _native.add_nvrtc_folder(_folder)
