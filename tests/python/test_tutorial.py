"""The tutorial's kernels are right, and show what its page says that they show."""

import functools
import importlib.util
import re
from pathlib import Path

import pytest
import torch

from raddle.torch import Kernel

FOLDER = Path(__file__).parents[2] / "examples" / "tutorial"
SPEC = importlib.util.spec_from_file_location("steps", FOLDER / "steps.py")
steps = importlib.util.module_from_spec(SPEC)
SPEC.loader.exec_module(steps)

# Each goes round its ring of stages more than once. Those with TMA's stores have ragged edges, and several waves.
SHAPES = {
    "naive": [(16, 64, 40)],
    "shared_tiles": [(64, 128, 128)],
    "swizzled": [(64, 128, 128)],
    "multistage": [(128, 256, 320)],
    "tma_wgmma": [(128, 256, 448)],
    "cooperative": [(130, 264, 584)],
    "ping_pong": [(130, 1032, 200), (64, 256, 64)],
    "persistent": [(500, 520, 200)],
    "clusters": [(300, 520, 200)],
    "split_k": [(128, 256, 1000)],
    "stream_k": [(300, 520, 72), (512, 512, 328), (256, 256, 520), (256, 1792, 128), (8, 8, 8)],
}


@pytest.mark.parametrize("name", steps.STEPS)
def test_step(name, device):
    if device == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    for shape in SHAPES[name] + ([(3072, 3072, 1024)] if device == "cuda" else []):
        steps.run(name, *shape, device)


def test_the_command(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["steps.py", "shared_tiles", "--size", "64", "64", "64"])
    steps.main()
    assert re.search(r"The result is right.\n(.*\n)+02_shared_tiles.cu:\d+ +8192 +7168 ", capsys.readouterr().out)


def test_the_kernels_use_only_the_public_headers():
    sources = [path.read_text() for path in FOLDER.glob("*.cu")]
    assert len(sources) == len(steps.STEPS)
    assert {name for text in sources for name in re.findall(r"#include (.*)", text)} == {
        "<cuda_bf16.h>",
        "<raddle/device.cuh>",
    }
    assert not any("detail" in text for text in sources)


def test_tiles_save_sectors_and_the_swizzle_saves_conflicts():
    naive, tiled, swizzled = (steps.run(name, 64, 64, 64) for name in ("naive", "shared_tiles", "swizzled"))
    stores = 64 * 64 * 2 // 32
    assert naive.global_sectors == 64**3 // 32 * 33 + stores
    assert tiled.global_sectors == swizzled.global_sectors == 3 * stores
    assert (tiled.bank_conflicts, swizzled.bank_conflicts) == (8 * 8 * 4 * 28, 0)


def test_bands_of_tiles_read_less_than_rows_or_columns():
    def reads(group):
        a, b, d = steps.operands(1024, 1024, 256)
        count = functools.partial(Kernel.count, resident_blocks=8, l2_bytes=128 << 10)
        return steps.persistent(count, a, b, d, group, blocks=8).dram_read_bytes

    assert reads(4) < min(reads(1), reads(8))


@pytest.mark.parametrize(
    ("name", "line", "report"),
    [
        ("multistage", r"__syncthreads\(\);", "data race"),
        ("tma_wgmma", r"wgmma_fence\(\);", r"no wgmma_fence\(\)"),
        ("tma_wgmma", r"__syncthreads\(\); +// both", "data race|while it is being read"),
        ("stream_k", r"__threadfence\(\); +// the sums", "data race"),
    ],
)
def test_a_step_without_one_of_its_fences_is_reported(name, line, report):
    def launch_without(kernel, *arguments, **keywords):
        source, changes = re.subn(line, "//", kernel.source)
        assert changes == 1
        Kernel(source, name)(*arguments, **keywords)

    with pytest.raises(RuntimeError, match=rf"{name}\.cu:\d+: .*({report})"):
        steps.STEPS[name](launch_without, *steps.operands(256, 256, 320))
