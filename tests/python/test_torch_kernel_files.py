"""Kernels as people keep them: in whole programs, and beside their own headers."""

from pathlib import Path

import pytest
import torch

from raddle.torch import Kernel

PROGRAM = r"""#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <sys/time.h>
#include <torch/extension.h>
#include <chrono>
#include <iostream>
#include <vector>

#define CHECK(call) \
  do { if ((call) != cudaSuccess) exit(1); } while (0)
#define DEVICE __device__ __forceinline__
#define BINDING(type) \
  void run_##type(torch::Tensor x) { ops::shift<type><<<1, 32>>>(x.data_ptr<type>(), 0); }
#define CONSTANT(name, value) constexpr int k##name = value;

using namespace std;
using namespace std::chrono;
CONSTANT(Width, 32)
static std::vector<float> host_values(kWidth);
enum { kFirst = 1, kSecond };
typedef struct { float value; } Boxed;

struct Timer {
  cudaEvent_t event;
  Timer();
};
Timer::Timer() : event{} { CHECK(cudaEventCreate(&event)); }

template <class T, int N = (2 > 1)>
struct __align__(8) Scale {
  static constexpr int kTable[2] = {N, 3};
  DEVICE T of(T x) const;
};
template <class T, int N>
DEVICE T Scale<T, N>::of(T x) const { return x * kTable[1]; }
DEVICE Boxed operator+(Boxed a, Boxed b) { return {a.value + b.value}; }
std::ostream& operator<<(std::ostream& stream, Boxed a) { return stream << a.value; }
constexpr int twice(int x) { return 2 * x; }
constexpr int cudaTiles = kSecond;
constexpr int kUnused = 1 << 2, kOffset = twice(cudaTiles);

namespace ops {
void shift(double* values, int count);
template <class T>
__global__ void shift(T* x, int waits) {
  __shared__ T staged[kWidth];
  staged[threadIdx.x] = Scale<T>().of(x[threadIdx.x]);
  if (waits) __syncthreads();
  const Boxed launch = Boxed{staged[(threadIdx.x + 1) % kWidth]} + Boxed{kOffset};
  x[threadIdx.x] = launch.value;
}
void shift(float* x);
template <class T>
void shift(T* x) { run(x); }
}  // namespace ops

BINDING(float)
BINDING(double)
extern "C" {
void run(float* x) { ops::shift<<<1, kWidth>>>(x, 1); }
}
template <class T>
void launch(T* x) { ops::shift<<<1, kWidth>>>(x, 1); }
template void launch<float>(float*);
std::vector<float> reference(const std::vector<float>& x) { return {x.rbegin(), x.rend()}; }

int main() try {
  float* x;
  CHECK(cudaMalloc(&x, 128));
  launch(x);
  cout << "done }" << endl;
} catch (...) {
  return 1;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run_float); }
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_kernel_is_taken_out_of_a_whole_program(device, newline):
    x = torch.arange(32.0, device=device)
    expected = 3 * x.roll(-1) + 4
    Kernel(PROGRAM.replace("\n", newline), "ops::shift<float>")(1, 32, x, 1)
    assert torch.equal(x, expected)


def line_of(text):
    return PROGRAM[: PROGRAM.index(text)].count("\n") + 1


def test_a_program_keeps_its_lines():
    store, load = line_of("staged[threadIdx.x] ="), line_of("const Boxed launch")
    with pytest.raises(RuntimeError, match=rf"shift\.cu:{store}: a store .* data race .* shift\.cu:{load}:"):
        Kernel(PROGRAM, "ops::shift<float>")(1, 32, torch.zeros(32), 0)
    with pytest.raises(ValueError, match=rf"shift\.cu:{line_of('return 2 * x')}:.*missing"):
        Kernel(PROGRAM.replace("2 * x", "missing"), "ops::shift<float>")(1, 32, torch.zeros(32), 0)


def test_parameters_have_the_kernels_names_and_not_its_launchers():
    with pytest.raises(TypeError, match=r"argument 2 \(waits\) is a float"):
        Kernel(PROGRAM, "ops::shift<float>")(1, 32, torch.zeros(32), 0.5)


def test_a_source_without_host_code_is_compiled_whole():
    source = "constexpr int cout = 2;\n__device__ int unused() { return missing; }\n__global__ void k() {}"
    with pytest.raises(ValueError, match=r"k\.cu:2:.*missing"):
        Kernel(source, "k")(1, 1)


@pytest.fixture
def project(tmp_path):
    files = {
        "main.cu": """#include "parts/put.cuh"
#include "parts/put.cuh"  // again
/*
#include "broken.cuh"
*/
#if 0
#include "broken.cuh"
#endif
#include "cuda_runtime.h"
__global__ void racy(int* out) { put(out, threadIdx.x); }
__global__ void stray(int* out) { out[kValue] = 0; }
__global__ void ptx(int* out) { pause(); }
__global__ void right(int* out) { put(out, kValue); }
""",
        "parts/put.cuh": """#pragma once
#include "value.cuh"
__device__ void put(int* out, int value) { *out = value; }
__device__ void pause() { asm volatile("nanosleep.u32 1;"); }""",
        "parts/value.cuh": '#ifndef VALUE\n#define VALUE\n#include "put.cuh"\nconstexpr int kValue = 7;\n#endif\n',
        "broken.cuh": "\n\nthis is no C++\n",
        "bad.cu": '#include "broken.cuh"\n__global__ void k(int*) {}',
    }
    (tmp_path / "parts").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_headers_beside_the_file_are_read_and_their_changes_count(project, device):
    out = torch.zeros(1, dtype=torch.int32, device=device)
    Kernel(project / "main.cu", "right")(1, 1, out)
    assert out == 7
    header = project / "parts/value.cuh"
    header.write_text(header.read_text().replace("7", "8"))
    Kernel(project / "main.cu", "right")(1, 1, out)
    assert out == 8


@pytest.mark.parametrize(
    ("file", "name", "error", "message"),
    [
        ("main.cu", "racy", RuntimeError, r"at put\.cuh:3: a store .* data race"),
        ("main.cu", "stray", RuntimeError, r"at main\.cu:11: a store"),
        ("main.cu", "ptx", RuntimeError, r"inline PTX, and put\.cuh:4 has"),
        ("bad.cu", "k", ValueError, r"(?s)does not compile.*broken\.cuh:3:"),
    ],
)
def test_errors_name_the_header_or_the_file(project, file, name, error, message):
    with pytest.raises(error, match=message):
        Kernel(project / file, name)(1, 2, torch.zeros(1, dtype=torch.int32))


def test_the_name_of_a_file_is_not_taken_for_its_text():
    with pytest.raises(ValueError, match=r"must be given as Path\('kernels/mine\.cu'\)"):
        Kernel("kernels/mine.cu", "k")
    with pytest.raises(FileNotFoundError):
        Kernel(Path("kernels/mine.cu"), "k")


def test_a_variable_that_host_code_fills_is_refused_only_where_it_is_used():
    source = """__constant__ float factor;
__global__ void scaled(float* x) { x[0] = factor; }
__global__ void plain(float* x) { x[0] = 3; }
int main() { const float two = 2; cudaMemcpyToSymbol(factor, &two, sizeof two); }"""
    x = torch.zeros(1)
    with pytest.raises(ValueError, match="uses factor, which cudaMemcpyToSymbol fills"):
        Kernel(source, "scaled")(1, 1, x)
    Kernel(source, "plain")(1, 1, x)
    assert x.item() == 3
