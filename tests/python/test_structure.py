"""The library's folders depend one way."""

import graphlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def part_of(path):
    """A kernel, an operation, a back end, or another folder of src/. What lies below one of those belongs to it."""
    folders = Path(path).parent.parts
    if folders[0] in ("raddle", "include"):
        return "device headers" if Path(path).suffix == ".cuh" else "include"
    if folders[0] in ("cli", "python"):
        return folders[0]
    return "/".join(folders[: 3 if folders[1:2] in (("ops",), ("backend",)) else 2])


def quoted_includes(*tops):
    for top in tops:
        for file in (ROOT / top).rglob("*"):
            if file.suffix in (".cpp", ".hpp", ".cuh", ".cu"):
                for header in re.findall(r'^#include "(.*/.*)"', file.read_text(), re.MULTILINE):
                    yield file.relative_to(ROOT), header


def folder_of(path):
    if Path(path).name == "device.cuh" and part_of(path) == "device headers":
        return "raddle/device"
    return str(Path(path).parent).removeprefix("include/")


def graph_of(unit):
    graph = defaultdict(set)
    for file, header in quoted_includes("include", "kernels", "src", "cli", "python/native"):
        graph[unit(file)] |= {unit(header)} - {unit(file)}
    return graph


@pytest.fixture(scope="module")
def includes():
    return graph_of(part_of)


def test_no_folders_include_each_other():
    order = list(graphlib.TopologicalSorter(graph_of(folder_of)).static_order())
    assert order.index("kernels/gemm_sm90/mainloop") < order.index("kernels/gemm_sm90")


@pytest.mark.parametrize("client", ["cli", "python/native"])
def test_clients_include_only_the_public_api_and_the_internal_interface(client):
    foreign = {header for _, header in quoted_includes(client) if not header.startswith((client, "raddle/"))}
    assert {folder_of(header) for header in foreign} == {"src/internal"}


def test_no_parts_include_each_other(includes):
    order = list(graphlib.TopologicalSorter(includes).static_order())
    assert order.index("src/core") < order.index("kernels/gemm_sm90") < order.index("src/ops/gemm") < order.index("cli")


@pytest.mark.parametrize("part", ["src/core", "src/jit", "src/backend", "src/backend/cuda", "src/backend/sim"])
def test_the_core_includes_no_kernel_and_no_operation(includes, part):
    assert includes[part]
    assert not {other for other in includes[part] if other.startswith(("kernels/", "src/ops/"))} - {"kernels/lib"}
