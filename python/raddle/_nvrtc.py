"""Tells the library where pip puts NVRTC. Nothing is opened until a kernel is needed."""

import os
import sys

from . import _native

_WHEEL_FOLDERS = ("nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib")  # CUDA 13's and CUDA 12's


def add_wheel_folders() -> None:
    for root in sys.path:
        for name in _WHEEL_FOLDERS:
            folder = os.path.abspath(os.path.join(root, name))
            if os.path.isdir(folder):
                _native.add_nvrtc_folder(folder)
