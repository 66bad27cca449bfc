"""Kernel's arguments, its errors and its counts."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from raddle.torch import Kernel, TensorMap

ECHO = Kernel(
    """
#include <cuda_bf16.h>
namespace mine {
template <class T, int Scale>
__global__ void echo(double* out, const T* __restrict__ x, const float4* quads, const bool* mask, const void* any,
                     int i, unsigned char u, size_t size, long l, float f, double d, half h, __nv_bfloat16 b,
                     bool flag) {
  const double values[]{double(*x) * Scale, quads->w, double(*mask), double(any == nullptr), double(i), double(u),
                        double(size), double(l), f, d, float(h), float(b), double(flag)};
  out[threadIdx.x] = values[threadIdx.x];
}
}
""",
    "mine::echo<short, 2>",
)


def arguments(device="cpu", **changes):
    tensors = {
        "out": torch.zeros(13, dtype=torch.float64, device=device),
        "x": torch.tensor(-7, dtype=torch.int16, device=device),
        "quads": torch.arange(8.0, device=device),
        "mask": torch.ones(1, dtype=torch.bool, device=device),
        "any": None,
    }
    numbers = {
        "i": -(2**31),
        "u": 255,
        "size": 2**64 - 1,
        "l": -(2**63),
        "f": 3,
        "d": 0.1,
        "h": 2049,
        "b": 257.0,
        "flag": True,
    }
    return list((tensors | numbers | changes).values())


def test_each_kind_of_argument_arrives(device):
    given = arguments(device)
    ECHO(1, 13, *given)
    assert given[0].tolist() == [-14, 3, 1, 1, -(2**31), 255, 2.0**64, -(2**63), 3, 0.1, 2048, 256, 1]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"extra": 1}, TypeError, "takes 14 arguments, but was given 15"),
        (
            {"x": torch.zeros(1).half()},
            TypeError,
            r"2 \(x\) has elements of f16, but the kernel takes a pointer to i16",
        ),
        ({"x": torch.zeros(1).int()}, TypeError, "has elements of i32"),
        ({"out": torch.zeros(13).long()}, TypeError, "has elements of i64, but the kernel takes a pointer to f64"),
        ({"quads": torch.zeros(8).int()}, TypeError, "takes a pointer to f32"),
        ({"quads": torch.zeros(9)[1:]}, ValueError, "must be a multiple of 16 bytes"),
        ({"x": 0}, TypeError, "is an integer, but the kernel takes a tensor there"),
        ({"i": 1.0}, TypeError, r"6 \(i\) is a float, but the kernel takes an integer"),
        ({"f": torch.ones(())}, TypeError, "is a tensor, but the kernel takes a number"),
        ({"f": None}, TypeError, "is null"),
        ({"f": "1"}, TypeError, "is a str"),
        ({"i": 2**31}, ValueError, "2147483648, which does not fit the kernel's i32"),
        ({"u": -1}, ValueError, "-1, which does not fit the kernel's u8"),
        ({"size": 2**64}, ValueError, r"under 2\^64"),
        ({"flag": 2}, ValueError, "does not fit the kernel's bool"),
        ({"quads": torch.zeros(8, requires_grad=True)}, ValueError, "requires a gradient"),
        ({"any": torch.zeros(1, device="meta")}, ValueError, "argument 5 is on meta"),
    ],
)
def test_arguments_that_do_not_fit_are_refused_before_the_launch(changes, error, message):
    given = arguments(**changes)
    with pytest.raises(error, match=message):
        ECHO(1, 13, *given)
    assert not given[0].any()


@pytest.mark.parametrize(
    ("grid", "block", "keywords", "message"),
    [
        (0, 13, {}, r"grid is \(0, 1, 1\)"),
        ((1, 65536), 13, {}, r"grid is \(1, 65536, 1\)"),
        ((1, 1, 1, 1), 13, {}, "1 to 3 extents"),
        (1, (64, 32), {}, "2048 threads"),
        (3, 13, {"cluster": 2}, "divide the grid's x"),
        (1, 13, {"shared_bytes": 1 << 20}, "shared_bytes is 1048576"),
    ],
)
def test_bad_launches_are_refused(grid, block, keywords, message):
    with pytest.raises(ValueError, match=message):
        ECHO(grid, block, *arguments(), **keywords)


@pytest.mark.gpu
def test_tensors_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="one device"):
        ECHO(1, 13, *arguments("cuda", quads=torch.zeros(8)))
    with pytest.raises(ValueError, match="only the simulator counts"):
        ECHO.count(1, 13, *arguments("cuda"))


def test_a_compile_error_points_into_the_source(device):
    source = "#include <stdio.h>\n__global__ void broken(float* x) {\n  *x = missing;\n}"
    with pytest.raises(ValueError, match=r"broken\.cu:3:.*missing"):
        Kernel(source, "broken")(1, 1, torch.zeros(1, device=device))
    with pytest.raises(ValueError, match="must have one __global__ function 'other'"):
        Kernel("__global__ void k(float*) {}", "other")(1, 1, torch.zeros(1, device=device))


def test_a_device_function_is_no_kernel():
    with pytest.raises(ValueError, match="must have one __global__ function 'k'"):
        Kernel("__device__ void k(float*) {}", "k")(1, 1, torch.zeros(1))


@pytest.mark.parametrize("name", ["", "a;b", "k\n#error", "<4>"])
def test_a_name_must_be_a_name(name):
    with pytest.raises(ValueError, match="must name a function"):
        Kernel("", name)


def test_autograd_notices_what_a_kernel_may_write():
    given = arguments()
    before = [given[index]._version for index in (0, 2)]
    ECHO(1, 13, *given)
    assert [given[index]._version for index in (0, 2)] == [before[0] + 1, before[1]]
    with torch.inference_mode():
        frozen = arguments()
        ECHO(1, 13, *frozen)
    assert frozen[0][0] == -14


def test_threads_and_copies_share_a_kernel():
    def echo(value):
        given = arguments(i=value)
        pickle.loads(pickle.dumps(ECHO))(1, 13, *given)
        return given[0][4].item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(echo, range(32))) == list(range(32))


BOX = """
#include <raddle/device.cuh>
using namespace raddle::device;
__global__ void box(const __grid_constant__ TensorMap map, float* out, bool waits) {
  __shared__ unsigned long landed;
  extern __shared__ __align__(1024) float tile[];
  const SharedAddress barrier = __cvta_generic_to_shared(&landed);
  if (threadIdx.x == 0) {
    mbarrier_init(barrier, 1);
    fence_mbarrier_init();
    mbarrier_arrive_expecting(barrier, 1024);
    tma_load(shared_base(), map, barrier, 32, 4);
  }
  __syncthreads();
  if (waits || threadIdx.x == 0) mbarrier_wait(barrier, 0);
  out[threadIdx.x] = tile[SharedTile<DType::f32, 8, 32>::address(0, threadIdx.x / 32, threadIdx.x % 32) / 4];
}
"""


def test_tma_and_pointers_meet_in_shared_memory(device):
    x, out = torch.randn(10, 64, device=device), torch.ones(8, 32, device=device)
    Kernel(BOX, "box")(1, 256, TensorMap(x, (8, 32), swizzle=128), out, True, shared_bytes=1024)
    assert torch.equal(out[:6], x[4:, 32:])
    assert not out[6:].any()


def test_a_read_that_does_not_wait_for_tma_is_a_race_in_every_order():
    given = TensorMap(torch.randn(10, 64), (8, 32), swizzle=128), torch.ones(8, 32), False
    for _ in range(12):
        with pytest.raises(RuntimeError, match=r"box\.cu:16: .* data race with the tma_load at box\.cu:12"):
            Kernel(BOX, "box")(1, 256, *given, shared_bytes=1024)


@pytest.mark.parametrize(
    ("source", "map", "message"),
    [
        (BOX, TensorMap(torch.zeros(8, 32), (8,)), "has 2 axes and its box has 1"),
        (BOX, TensorMap(torch.zeros(8, 33), (8, 32)), "stride of 132 bytes"),
        (BOX, TensorMap(torch.zeros(32, 8).T, (8, 32)), "contiguous last axis"),
        (BOX, TensorMap(torch.zeros(8, 32), (257, 32)), "extent of 257"),
        (BOX, TensorMap(torch.zeros(8, 32), (8, 32), 64), "rows of 128 bytes"),
        (BOX.replace("__grid_constant__", ""), TensorMap(torch.zeros(8, 32), (8, 32)), "__grid_constant__"),
    ],
    ids=range(6),
)
def test_bad_tensor_maps_are_refused(source, map, message):
    with pytest.raises(ValueError, match=message):
        Kernel(source, "box")(1, 256, map, torch.ones(8, 32), True, shared_bytes=1024)


STRIDED = Kernel(
    """__global__ void strided(const float* x, float* out, int stride, int wide_stride) {
  __shared__ __align__(16) float s[2048];
  for (int i = threadIdx.x; i < 2048; i += 32) s[i] = i;
  __syncwarp();
  float sum = x[threadIdx.x * stride];
  for (int i = 0; i < 3; ++i) sum += s[threadIdx.x * stride + i];
  const float4 four = reinterpret_cast<float4*>(s)[threadIdx.x * wide_stride];
  if (threadIdx.x < 9) out[threadIdx.x] = sum + four.x;
}""",
    "strided",
)


@pytest.mark.parametrize(
    ("stride", "sectors", "ways", "wide_stride", "wide_wavefronts", "wide_conflicts"),
    [(0, 1, 1, 0, 2, 0), (1, 4, 1, 1, 4, 0), (2, 8, 2, 2, 8, 4), (32, 32, 32, 8, 32, 28), (33, 32, 1, 9, 4, 0)],
)
def test_counts_by_line(stride, sectors, ways, wide_stride, wide_wavefronts, wide_conflicts):
    counts = STRIDED.count(1, 32, torch.zeros(2048), torch.zeros(9), stride, wide_stride)
    assert {
        line.line: (line.shared_wavefronts, line.bank_conflicts, line.global_requests, line.global_sectors)
        for line in counts.lines
    } == {
        3: (64, 0, 0, 0),
        5: (0, 0, 1, sectors),
        6: (3 * ways, 3 * (ways - 1), 0, 0),
        7: (wide_wavefronts, wide_conflicts, 0, 0),
        8: (0, 0, 1, 2),
    }
    assert counts.dram_read_bytes == 32 * sectors
    assert re.search(rf"^strided\.cu:5 +0 +0 +1 +{sectors}$", str(counts), re.MULTILINE)


def test_the_cache_serves_blocks_that_run_together_or_soon_after():
    source = """__global__ void sweep(const float* x, float* out) {
      float sum = 0;
      for (int i = threadIdx.x; i < 4096; i += 32) sum += x[i];
      out[blockIdx.x * 32 + threadIdx.x] = sum;
    }"""

    def reads(**cache):
        return (
            Kernel(source, "sweep").count(6, 32, torch.ones(4096), torch.zeros(6, 32), **cache).dram_read_bytes / 16384
        )

    assert reads(resident_blocks=1, l2_bytes=32768) == 1
    assert reads(resident_blocks=1, l2_bytes=8192) == 6
    assert reads(resident_blocks=3, l2_bytes=8192) == 2
