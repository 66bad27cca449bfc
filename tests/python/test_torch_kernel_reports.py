"""What the simulator reports of a user's kernel, and its silence about each kernel's corrected twin."""

import pytest
import torch
from kernel_cases import assert_reports

from raddle.torch import Kernel

# One kernel, so that it is compiled once. `which` chooses the case, and `ok` its corrected twin.
CASES = {
    "read_after_write": ("data race", 1, "write", "read"),
    "write_after_read": ("data race", 1, "first read", "overwrite"),
    "between_two_warps": ("data race", 1, "warp 1 writes", "warp 0 reads"),
    "within_a_warp": ("lanes of a warp", 1, "lane step"),
    "one_of_many_readers": ("data race", 1, "all read", "one writes"),
    "different_values": ("data race", 1, "all write"),
    "lost_update": ("data race", 1, "increment"),
    "atomic_then_read": ("data race", 1, "count", "read count"),
    "between_blocks": ("nothing orders the two blocks", 2, "each block"),
    "unfenced_flag": ("nothing orders the two blocks", 2, "payload", "take payload"),
    "through_a_call": ("data race", 1, "call"),
    "past_the_tensor": ("outside the operands", 1, "past"),
    "before_the_tensor": ("outside the operands", 1, "before"),
    "write_an_input": ("which is an input", 1, "input"),
    "misaligned": ("misaligned", 1, "vector"),
    "past_a_shared_array": ("out of bounds", 1, "array"),
    "past_shared_memory": ("outside shared memory", 1, "pointer"),
    "past_dynamic_memory": ("dynamic part has 256 bytes", 1, "dynamic"),
    "past_a_local_array": ("out of bounds", 1, "local"),
    "pointer_past_a_local_array": ("outside its local variable", 1, "fill"),
    "unwritten": ("unwritten shared memory", 1, "unwritten"),
    "skipped_barrier": ("divergent barrier", 1, "skipped"),
    "two_barriers": ("divergent barrier", 1, "either"),
    "half_a_shuffle": ("deadlock", 1, "shuffle"),
    "endless_spin": ("no thread changes", 1, "spin"),
    "endless_spin_in_shared_memory": ("no thread changes", 1, "shared spin"),
    "spin_on_a_volatile_flag": ("data race", 1, "raise volatile", "await volatile"),
    "spin_on_a_plain_flag": ("data race", 1, "raise plain", "await plain"),
    "read_during_compare_and_swap": ("data race", 1, "swap", "early read"),
    "divide_by_zero": ("divides by zero", 1, "divide"),
    "failed_assertion": ("assert(ok || t != 9) fails", 1, "assert"),
    "runaway_recursion": ("stack", 1),
}
SOURCE = (
    f"enum Case {{ {', '.join(CASES)} }};"
    + """
__device__ float2 swapped(float2 pair) { return make_float2(pair.y, pair.x); }
__device__ int depth(int n) { return n == 0 ? 0 : 1 + depth(n - 1) % 1000; }
__device__ void fill(float* values, int count) {
  for (int i = 0; i < count; ++i) values[i] = i;  // [fill]
}
__device__ void raise_to(int* most, int value) {
  int old = *most;
  while (old < value) old = atomicCAS(most, old, value);  // [swap]
}

__global__ void faulty(Case which, bool ok, const float* in, float* out, int* flag) {
  __shared__ float s[64];
  __shared__ float2 pairs[64];
  __shared__ int counter;
  extern __shared__ float dynamic[];
  const int t = threadIdx.x, bad = !ok;
  float local[4] = {};
  if (which != read_after_write && which != unwritten) s[t] = t;
  pairs[t] = make_float2(t, 0);
  if (t == 0) counter = 0;
  __syncthreads();
  switch (which) {
    case read_after_write:
      s[t] = in[t];  // [write]
      if (ok) __syncthreads();
      out[t] = s[63 - t];  // [read]
      break;
    case write_after_read:
      out[t] = s[63 - t];  // [first read]
      if (ok) __syncthreads();
      s[t] = 0;  // [overwrite]
      break;
    case between_two_warps:
      if (t == 40) s[0] = 1;  // [warp 1 writes]
      if (ok) __syncthreads(); else __syncwarp();
      if (t == 3) out[0] = s[0];  // [warp 0 reads]
      break;
    case within_a_warp:
      for (int step = 16; step > 0; step /= 2) {
        volatile float* v = s;
        if (t < step) v[t] = v[t] + v[t + step];  // [lane step]
        if (ok) __syncwarp();
      }
      break;
    case one_of_many_readers:
      if (t <= 32) out[t] = s[0];  // [all read]
      if (ok) __syncthreads(); else __syncwarp();
      if (t == 0) s[0] = 1;  // [one writes]
      break;
    case different_values:
      counter = ok ? 7 : t / 63;  // [all write]
      break;
    case lost_update:
      if (ok) atomicAdd(out, 1); else out[0] += 1;  // [increment]
      break;
    case atomic_then_read:
      atomicAdd(&counter, 1);  // [count]
      if (ok) __syncthreads();
      if (t == 0) *flag = counter;  // [read count]
      break;
    case between_blocks:
      out[ok * blockIdx.x * 32 + t / 2] = in[t / 2];  // [each block]
      break;
    case unfenced_flag:
      if (blockIdx.x == 1) {
        out[t] = 1;  // [payload]
        if (ok) __threadfence();
        __syncthreads();
        if (t == 0) atomicExch(flag, 1);
      } else {
        while (*(volatile int*)flag == 0) {}
        s[t] = out[63 - t];  // [take payload]
        __syncthreads();
        if (t == 0) *flag = 0;
      }
      break;
    case through_a_call:
      pairs[t] = swapped(pairs[t ^ bad]);  // [call]
      break;
    case past_the_tensor:
      out[t + bad] = 1;  // [past]
      break;
    case before_the_tensor:
      out[t] = __ldg(&in[t - bad]);  // [before]
      break;
    case write_an_input:
      (ok ? out : const_cast<float*>(in))[t] = 1;  // [input]
      break;
    case misaligned:
      if (t == 0) { const float4 four = *reinterpret_cast<const float4*>(in + 2 * bad); *out = four.w; }  // [vector]
      break;
    case past_a_shared_array:
      out[t] = s[t + bad];  // [array]
      break;
    case past_shared_memory:
      out[t] = *(s + t + 20000 * bad);  // [pointer]
      break;
    case past_dynamic_memory:
      dynamic[t + bad] = 1;  // [dynamic]
      break;
    case past_a_local_array:
      local[t % 4 + bad] = 1;  // [local]
      out[t] = local[0];
      break;
    case pointer_past_a_local_array:
      fill(local, 4 + 60 * bad);
      out[t] = local[3];
      break;
    case unwritten:
      if (ok || t != 17) s[t] = t;
      __syncthreads();
      out[t] = s[63 - t];  // [unwritten]
      break;
    case skipped_barrier:
      if (ok && t >= 32) return;
      if (t < 32) __syncthreads();  // [skipped]
      break;
    case two_barriers:
      if (ok || t < 32) __syncthreads(); else __syncthreads();  // [either]
      break;
    case half_a_shuffle:
      if (t % 32 < 16) out[t] = __shfl_xor_sync(ok ? 0xffff : 0xffffffff, in[t], 1);  // [shuffle]
      __syncthreads();
      break;
    case endless_spin:
      if (t == 63 && ok) atomicAdd(flag, 1);
      while (t == 0 && atomicCAS(flag, 1, 0) == 0) {}  // [spin]
      break;
    case endless_spin_in_shared_memory:
      while (t == 0 && *(volatile int*)&counter == ok) {}  // [shared spin]
      break;
    case spin_on_a_volatile_flag:
      if (t == 40) counter = 1;  // [raise volatile]
      if (ok) __syncthreads();
      while (t == 0 && *(volatile int*)&counter == 0) {}  // [await volatile]
      break;
    case spin_on_a_plain_flag:
      if (t == 40) *flag = 1;  // [raise plain]
      if (ok) __syncthreads();
      while (t == 0 && *flag == 0) {}  // [await plain]
      break;
    case read_during_compare_and_swap:
      raise_to(&counter, t);
      raise_to(&counter, 2 * t);
      raise_to(flag, t % 3);
      if (ok) __syncthreads();
      if (t == 0) out[0] = counter;  // [early read]
      break;
    case divide_by_zero:
      out[t] = 64 / (t + ok);  // [divide]
      break;
    case failed_assertion:
      assert(ok || t != 9);  // [assert]
      break;
    case runaway_recursion:
      out[t] = depth(ok ? 5 : 1 << 30);
      break;
  }
}
"""
)
FAULTY = Kernel(SOURCE, "faulty")


def launch(case, ok):
    tensors = torch.arange(64.0), torch.zeros(64), torch.zeros(1, dtype=torch.int32)
    FAULTY(CASES[case][1], 64, list(CASES).index(case), ok, *tensors, shared_bytes=256)


@pytest.mark.parametrize("case", CASES)
def test_the_fault_is_reported_in_every_order_and_its_twin_in_none(case):
    phrase, _, *marks = CASES[case]
    assert_reports(FAULTY, lambda: launch(case, False), phrase, *marks)
    for _ in range(12):
        launch(case, True)


def test_a_report_gives_coordinates_the_variable_and_the_file(tmp_path):
    path = tmp_path / "my tile.cu"
    path.write_bytes(
        b"\xef\xbb\xbf__global__ void tile(float* out) {\r\n"
        b"  __shared__ float cells[2][4];\r\n"
        b"  if (blockIdx.y == 1 && threadIdx.x == 3) cells[1][2] = threadIdx.y;\r\n"
        b"}\r\n"
    )
    with pytest.raises(RuntimeError, match="byte 24 of the shared variable cells") as raised:
        Kernel(path, "tile")((1, 2), (4, 2), torch.zeros(1))
    for y in (0, 1):
        assert f"thread (3, {y}) of block (0, 1), at my tile.cu:3" in str(raised.value)


def test_the_smallest_kernel_has_its_own_file_and_line():
    with pytest.raises(RuntimeError, match=r"at k\.cu:2: a store .* data race .* at k\.cu:2"):
        Kernel("__global__ void k(float* out) {\n  *out = 1;\n}", "k")(2, 1, torch.zeros(1))


def test_one_tensor_under_two_names_races_with_itself():
    shift = Kernel(
        "__global__ void shift(const int* in, int* out) { out[threadIdx.x] = in[31 - threadIdx.x]; }", "shift"
    )
    x = torch.arange(32, dtype=torch.int32)
    shift(1, 32, x, torch.empty_like(x))
    with pytest.raises(RuntimeError, match="data race"):
        shift(1, 32, x, x)
    with pytest.raises(RuntimeError, match="gap between its elements"):
        shift(1, 32, torch.zeros(64, dtype=torch.int32)[::2], x)


PTX = """
__device__ unsigned lane() {
  unsigned id;
  asm volatile("mov.u32 %0, %%laneid;"
               : "=r"(id));
  return id;
}
__global__ void with_ptx(int* out) { out[0] = 1, out[1] = lane(); }
// Neither this asm("comment") nor an empty statement counts.
__global__ void without(int* out) { asm volatile("" ::: "memory"); *out = sizeof("asm(x); return;"); }
"""


def test_inline_ptx_is_refused_where_the_kernel_can_reach_it():
    out = torch.zeros(2, dtype=torch.int32)
    with pytest.raises(RuntimeError, match=r"cannot run inline PTX, and with_ptx\.cu:4 has an asm"):
        Kernel(PTX, "with_ptx")(1, 1, out)
    assert out.tolist() == [0, 0]
    Kernel(PTX, "without")(1, 1, out)
    assert out[0] == len("asm(x); return;") + 1


def test_headers_macros_and_globals_of_the_user_get_in_nobodys_way():
    source = """
    #include <algorithm>
    #include <iostream>
    #include <cuda_fp16.h>
    #define block_size 32
    #define language 1
    __device__ half scratch[block_size];
    __global__ void k(float* out) {
      scratch[threadIdx.x] = threadIdx.x;
      __syncthreads();
      out[threadIdx.x] = std::max<float>(scratch[blockDim.x - language - threadIdx.x], 3);
    }"""
    out = torch.zeros(32)
    Kernel(source, "k")(1, 32, out)
    assert torch.equal(out, torch.arange(32.0).flip(0).clamp(min=3))
    with pytest.raises(ValueError, match="initialiser is not a constant"):
        Kernel("#include <cuda_fp16.h>\nhalf one = __float2half(1);\n__global__ void k() {}", "k")(1, 1)


def test_a_header_that_the_simulator_lacks_is_named():
    source = "#include <mma.h>\n__global__ void k() { nvcuda::wmma::fill_fragment(); }"
    with pytest.raises(ValueError, match=r"(?s)nothing of <mma\.h>.*k\.cu:2:.*nvcuda"):
        Kernel(source, "k")(1, 32)


def test_what_the_simulator_lacks_costs_only_the_kernels_that_use_it():
    source = """#include <mma.h>
    using namespace nvcuda;
    __global__ void tensor_cores() { wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums; }
    __global__ void k(float* out) { *out = 3; }"""
    out = torch.zeros(1)
    Kernel(source, "k")(1, 1, out)
    assert out == 3


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("*out = *static_cast<int*>(malloc(4));", r"no heap, and k\.cu:3 uses"),
        ("*out = *new int[2];", r"no heap, and k\.cu:3 uses"),
        ("__atomic_fetch_add(out, 1, 0);", "only CUDA's atomic functions"),
        ("cooperative_groups::this_grid().sync();", r"k\.cu:3: grid_group::sync\(\) needs a cooperative launch"),
    ],
)
def test_a_function_that_the_simulator_lacks_is_named(statement, message):
    with pytest.raises(RuntimeError, match=message):
        Kernel(f"#include <cooperative_groups.h>\n__global__ void k(int* out) {{\n{statement}\n}}", "k")(
            1, 1, torch.zeros(1, dtype=torch.int32)
        )


@pytest.mark.parametrize(
    ("variable", "message"), [("__shared__ float x[12289]", "49156 bytes of static shared"), ("float x[9000]", "frame")]
)
def test_memory_past_the_limits_is_refused(variable, message):
    source = f"__global__ void k(float* out, int i) {{ {variable}; x[i] = 1; *out = x[0]; }}"
    with pytest.raises(ValueError, match=message):
        Kernel(source, "k")(1, 1, torch.zeros(1), 0)
