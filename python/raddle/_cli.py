"""The `raddle` command: the C++ program that the package carries."""

import contextlib
import os
import signal
import sys
from pathlib import Path

from . import _native


def main() -> None:
    # The cache is keyed on the compiler, so `raddle warm` must use the NVRTC that Python will. The program looks for
    # cuBLASLt beside it. If there is none, the commands that need one say so themselves.
    with contextlib.suppress(RuntimeError):
        os.environ["RADDLE_NVRTC"] = _native.nvrtc_path()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    program = str(Path(__file__).parent / "_bin" / "raddle")
    os.execv(program, [program, *sys.argv[1:]])
