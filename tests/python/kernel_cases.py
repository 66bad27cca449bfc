"""Helpers for tests of users' kernels. A comment `// [mark]` names a line of a source."""

import re

from raddle.torch import Kernel


def place(kernel: Kernel, mark):
    """A pattern for the FILE:LINE of the mark."""
    line = kernel.source[: kernel.source.index(f"// [{mark}]")].count("\n") + 1
    return rf"{re.escape(kernel.name.split('<')[0])}\.cu:{line}\b"


def assert_reports(kernel, launch, phrase, *marks, runs=12):
    """Each run has another seed, and so another order of the threads."""
    for _ in range(runs):
        try:
            launch()
        except RuntimeError as error:
            report = str(error)
        else:
            raise AssertionError("nothing was reported")
        assert phrase in report
        assert re.search(r"thread \S|warps? \d", report), report
        for mark in marks:
            assert re.search(place(kernel, mark), report), report
