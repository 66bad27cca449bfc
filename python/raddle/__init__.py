"""Matrix products for NVIDIA GPUs. Import `raddle.torch`, `raddle.jax` or `raddle.transformers`."""

from . import _native, _nvrtc

__all__ = ["__version__"]

__version__: str = _native.version

_nvrtc.add_wheel_folders()
