"""Where pip puts NVRTC. The wheel's build runs this file too, so it imports nothing of the package."""

import os
import sys

_WHEEL_FOLDERS = ("nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib")  # CUDA 13's and CUDA 12's


def wheel_folders() -> list[str]:
    folders = [os.path.abspath(os.path.join(root, name)) for root in sys.path for name in _WHEEL_FOLDERS]
    return [folder for folder in folders if os.path.isdir(folder)]
