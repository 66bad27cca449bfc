"""Plain CUDA C++ gives the same results on the simulator as on a GPU."""

import re

import pytest
import torch

from raddle.torch import Kernel

SOURCE = """
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <float.h>
#include <cstdint>

namespace cg = cooperative_groups;

enum Case {
  indices, warps, votes, atomics, narrow_floats, functions, shared_arrays, last_block, tiles, groups, reductions,
  roundings, wide_numbers, idioms
};

__constant__ float weights[2] = {10, 100};
__device__ unsigned finished_blocks = 0;

struct Pair {
  __device__ Pair() {}
  float first, second;
};

template <class T>
__device__ T* dynamic_memory() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return reinterpret_cast<T*>(bytes);
}

__device__ int sum_over(cg::thread_group group, float* scratch, int value) {
  scratch[group.thread_rank()] = value;
  group.sync();
  int sum = 0;
  for (int i = 0; i < group.size(); ++i) sum += scratch[i];
  group.sync();
  return sum;
}

#if defined(__CUDACC__) && CUDART_VERSION >= 11000
__device__ float lerp(float a, float b, float part) { return a + part * (b - a); }
#endif

__device__ void add_by_swapping(float* sum, float value) {
  int old = *reinterpret_cast<int*>(sum), assumed;
  do {
    assumed = old;
    old = atomicCAS(reinterpret_cast<int*>(sum), assumed, __float_as_int(value + __int_as_float(assumed)));
  } while (assumed != old);
}

extern "C" __global__ void __launch_bounds__(64) language(Case which, const float* __restrict__ x, float* out) {
  const int t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const unsigned all = 0xffffffff;
  float* row = out + (block * 64 + t) * 8;
  __shared__ int total;
  __shared__ bool is_last;
  __shared__ Pair pairs[64];
  __shared__ uint8_t small[64];
  extern __shared__ float floats[];
  if (which == indices) {
    const dim3 size = blockDim;
    const unsigned values[8] = {threadIdx.x, threadIdx.y, threadIdx.z, blockIdx.x,
                                blockIdx.y,  blockIdx.z,  size.z, gridDim.z};
    for (int i = 0; i < 8; ++i) row[i] = values[i];
  } else if (which == warps) {
    row[0] = __shfl_sync(all, x[t], 35);
    row[1] = __shfl_up_sync(all, x[t], 3, 8);
    row[2] = __shfl_down_sync(all, double(x[t]), 3, 16);
    row[3] = __shfl_xor_sync(all, (long long)t << 33, 5) >> 33;
    row[4] = __shfl_sync(t % 2 ? 0xaaaaaaaa : 0x55555555, t, t % 2 + 2);
    row[5] = __reduce_add_sync(all, t);
    row[6] = __shfl_sync(all, t, 1, 4);
  } else if (which == votes) {
    row[0] = __ballot_sync(all, t % 3 == 0) >> 24;
    row[1] = __any_sync(all, t == 40) + 2 * __all_sync(all, t != 40);
    row[2] = __popc(__match_any_sync(all, t / 5));
    row[3] = __syncthreads_count(t % 4 == 0);
    row[4] = !!__syncthreads_and(t < 63) + 2 * !!__syncthreads_or(t == 63);
    if (t % 32 < 5) row[5] = __activemask();
  } else if (which == atomics) {
    if (t == 0) total = 0;
    __syncthreads();
    atomicAdd(&total, t);
    __syncthreads();
    atomicAdd(&out[0], total);
    atomicMax(reinterpret_cast<int*>(&out[1]), __float_as_int(t + block));
    atomicAdd(reinterpret_cast<half2*>(&out[2]), make_half2(half(0.f), half(1.f)));
    int* lock = reinterpret_cast<int*>(&out[3]);
    if (t % 16 == 0) {
      while (atomicCAS(lock, 0, 1) != 0) {}
      __threadfence();
      out[4] = __ldcg(&out[4]) + 1;
      __threadfence();
      atomicExch(lock, 0);
    }
  } else if (which == narrow_floats) {
    const half h = __float2half(x[t]);
    const __nv_bfloat16 b = __float2bfloat16(x[t]);
    const float2 both = __half22float2(__hfma2(__floats2half2_rn(x[t], 1), __half2half2(h), __float2half2_rn(2)));
    const float values[8] = {h, b, h * h, __hadd(b, b / __float2bfloat16(3)), both.x, both.y,
                             float(h < -h), __hmax(h, half(0.f))};
    for (int i = 0; i < 8; ++i) row[i] = values[i];
  } else if (which == functions) {
    float4* const quads = reinterpret_cast<float4*>(row);
    quads[0] = make_float4(__expf(x[t]), rsqrtf(fabsf(x[t])), tanhf(x[t]), fmaxf(x[t], -FLT_MAX));
    quads[1] = make_float4(min(t, 9) + max(x[t], 0.f), __float2int_rn(4 * x[t]), __ffs(t) + __clz(t), weights[t % 2]);
  } else if (which == shared_arrays) {
    floats[t] = x[t] + block;
    pairs[t].first = t;
    small[t] = 2 * t;
    __syncthreads();
    row[0] = dynamic_memory<float>()[63 - t], row[1] = pairs[t ^ 33].first, row[2] = small[63 - t];
  } else if (which == last_block) {
    row[1] = block;
    __threadfence();
    __syncthreads();
    if (t == 0) is_last = atomicAdd(&finished_blocks, 1) == gridDim.x - 1;
    __syncthreads();
    if (!is_last) return;
    for (int other = 0; other < gridDim.x; ++other) out[t * 8] += __ldcg(&out[(other * 64 + 63 - t) * 8 + 1]);
    if (t == 0) finished_blocks = 0;
  } else if (which == groups) {
    const cg::thread_block whole = cg::this_thread_block();
    row[0] = sum_over(whole, floats, t);
    row[1] = sum_over(cg::tiled_partition(whole, 16), floats + t / 16 * 16, t);
    const auto warp = cg::tiled_partition<32>(whole);
    row[2] = warp.shfl_xor(make_float3(0, 0, t), 3).z;
    row[3] = cg::tiled_partition<4>(warp).meta_group_rank();
    row[4] = cg::this_grid().thread_rank();
    row[5] = cg::exclusive_scan(warp, 2);
    if (t % 4 == 1) {
      const cg::coalesced_group some = cg::coalesced_threads();
      row[6] = some.shfl(t, 2) + 100 * some.ballot(t % 8 == 1);
      row[7] = cg::reduce(some, t, cg::plus<int>());
    }
  } else if (which == reductions) {
    const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    const unsigned bits = t + t / 63;
    row[0] = cg::reduce(warp, t, cg::less<int>()) + 100 * __reduce_min_sync(all, t);
    row[1] = cg::reduce(warp, t, cg::greater<int>()) + 100 * __reduce_max_sync(all, t);
    row[2] = cg::reduce(warp, t, cg::bit_and<int>()) + 100 * __reduce_and_sync(all, t);
    row[3] = cg::reduce(warp, bits, cg::bit_or<unsigned>()) + 1000 * __reduce_or_sync(all, bits);
    row[4] = cg::reduce(warp, bits, cg::bit_xor<unsigned>()) + 1000 * __reduce_xor_sync(all, bits);
  } else if (which == roundings) {
    __shared__ half halves[64];
    volatile half* own = halves + t;
    *own = __float2half_rz(x[t]);
    const half back = const_cast<half&>(*own);
    const half2 pair = __floats2half2_rn(x[t], 1);
    const float values[8] = {back, __float2half_rd(x[t]), __float2half_ru(x[t]), __float2bfloat16_rz(x[t]),
                             __hfma2_relu(pair, __float2half2_rn(2), __float2half2_rn(0)).x,
                             __highs2half2(pair, pair).x, __float2half_rz(1e6f), __float2half_rd(-1e-10f)};
    for (int i = 0; i < 8; ++i) row[i] = values[i];
  } else if (which == wide_numbers) {
    row[0] = __brevll(t) >> 58;
    row[1] = __umul64hi(1ULL << 63, t);
    row[2] = __mul64hi(-(1LL << 62), 4 * t);
    row[3] = __hiloint2double(__double2hiint(x[t]), __double2loint(x[t]));
    row[4] = __dp4a(0xff000002u, 0x01000000u + t, 1u);
    row[5] = __double2int_rz(4.0 * x[t]);
  } else if (which == idioms) {
    __shared__ alignas(float4) float staged[64];
    if (t >= 60)return;staged[t] = lerp(0.f, t, 0.5f);
    add_by_swapping(&out[0], staged[t]);
    atomicAdd(reinterpret_cast<float4*>(&out[4]), make_float4(1, 2, 3, t));
  } else {
    const cg::thread_block whole = cg::this_thread_block();
    const cg::thread_block_tile<8> tile = cg::tiled_partition<8>(whole);
    floats[whole.thread_rank()] = tile.shfl_down(t, 1);
    cg::sync(whole);
    row[0] = floats[63 - t], row[1] = tile.meta_group_rank(), row[2] = tile.ballot(t % 2);
  }
}
"""
LANGUAGE = Kernel(SOURCE, "language")
CASES = re.findall(r"\w+", re.search(r"enum Case {(.*?)}", SOURCE, re.DOTALL)[1])
T = torch.arange(64)
X = torch.linspace(-2.1, 3.3, 64)


def run(case, device, grid=(1,), block=64):
    out = torch.zeros(torch.Size(grid).numel(), 64, 8, device=device)
    LANGUAGE(grid, block, CASES.index(case), X.to(device), out, shared_bytes=256)
    return out.cpu()


def assert_columns(out, *columns, tolerance=0):
    expected = torch.stack([torch.as_tensor(column).float().expand(64) for column in columns], 1)
    torch.testing.assert_close(out[:, : len(columns)], expected, rtol=tolerance, atol=0)


def test_indices(device):
    out = run("indices", device, (2, 3, 2), (8, 2, 4))
    for block in range(12):
        assert_columns(out[block], T % 8, T // 8 % 2, T // 16, block % 2, block // 2 % 3, block // 6, 4, 2)


def test_shuffles(device):
    warp = T // 32 * 32
    up, down = torch.where(T % 8 < 3, T, T - 3), torch.where(T % 16 > 12, T, T + 3)
    columns = X[warp + 3], X[up], X[down], T ^ 5, warp + T % 2 + 2, 32 * warp + 496, T // 4 * 4 + 1
    assert_columns(run("warps", device)[0], *columns)


def test_votes(device):
    ballot = torch.where(T < 32, 0b01001001, 0b10010010)
    matches = ((T[:, None] // 5 == T // 5) & (T[:, None] // 32 == T // 32)).sum(1)
    assert_columns(run("votes", device)[0], ballot, 2 - T // 32, matches, 16, 2, 31 * (T % 32 < 5))


def test_atomics_and_a_lock(device):
    out = run("atomics", device, (3,))[0, 0]
    assert out[[0, 1, 3, 4]].tolist() == [3 * 64 * 2016, 65, 0, 12]
    assert out[2:3].view(torch.float16).tolist() == [0, 192]


def test_narrow_floats(device):
    h, b = X.half(), X.bfloat16()
    fused = (h.double() * h.double() + 2).half()
    assert_columns(run("narrow_floats", device)[0], h, b, h * h, b + b / 3, fused, h + 2, h < 0, h.relu())


def test_functions_and_vectors(device):
    bits = torch.tensor([(t & -t).bit_length() + 32 - t.bit_length() for t in range(64)])
    columns = X.exp(), X.abs().rsqrt(), X.tanh(), X, T.clamp(max=9) + X.relu(), (4 * X).round(), bits, 10 + T % 2 * 90
    assert_columns(run("functions", device)[0], *columns, tolerance=2e-6)


def test_each_block_has_its_own_shared_memory(device):
    for block, out in enumerate(run("shared_arrays", device, (40,))):
        assert_columns(out, X.flip(0) + block, T ^ 33, 2 * (63 - T))


@pytest.mark.parametrize("launch", range(3))
def test_the_last_block_sees_what_the_others_fenced(device, launch):
    assert_columns(run("last_block", device, (30,))[0], 435)


def test_cooperative_groups(device):
    assert_columns(run("tiles", device)[0], torch.where(T % 8 == 7, T, T + 1).flip(0), T // 8, 0b10101010)


def test_groups_whose_kind_is_chosen_at_run_time(device):
    first, chosen = T // 32 * 32, T % 4 == 1
    columns = 2016, T // 16 * 256 + 120, T ^ 3, T % 32 // 4, T + 64, T % 32 * 2
    coalesced = chosen * (first + 9 + 100 * 0b01010101), chosen * (8 * first + 120)
    assert_columns(run("groups", device, (2,))[1], *columns, *coalesced)


def test_each_reduction_as_an_intrinsic_and_as_a_functor(device):
    first, second = T // 32 * 32, T // 32
    columns = 101 * first, 101 * (first + 31), 101 * first, 1001 * (31 + 96 * second), 1001 * 127 * second
    assert_columns(run("reductions", device)[0], *columns)


def test_directed_rounding(device):
    def rounded(function, bits):
        unit = 2 ** (X.abs().log2().floor() - bits)
        return function(X / unit) * unit

    directed = rounded(torch.trunc, 10), rounded(torch.floor, 10), rounded(torch.ceil, 10), rounded(torch.trunc, 7)
    assert_columns(run("roundings", device)[0], *directed, 2 * X.half().relu(), 1, 65504, -(2.0**-24))


def test_functions_of_wide_numbers(device):
    reversed_bits = torch.tensor([int(f"{t:06b}"[::-1], 2) for t in range(64)])
    assert_columns(run("wide_numbers", device)[0], reversed_bits, T // 2, -T, X, 256 + 2 * T, (4 * X).trunc())


def test_common_idioms(device):
    assert run("idioms", device, (3,))[0, 0].tolist() == [3 * 885, 0, 0, 0, 180, 360, 540, 3 * 1770]
