#include "kernels/gemm_vector/host.hpp"

#include "kernels/gemm_vector/config.cuh"

namespace raddle::detail {

Resources vector_resources(const KernelConfig& config) {
  constexpr int kRegistersPerSm = 65536;
  constexpr int kWorkingRegisters = 48;
  const VectorShape shape(config);
  const int elements = (shape.rows + 1) * shape.run_k;
  const int registers = kWorkingRegisters + config.stages * elements * size_of(config.input) / 4;
  return {shape.threads, 2 * shape.parts() * config.tile_m * size_of(DType::f64),
          max(kRegistersPerSm / shape.threads / registers, 1)};
}

const char* broken_vector_rule(const KernelConfig& config, const Gemm& gemm) {
  const VectorShape shape(config);
  const bool k_major = config.a_major == Major::k;
  if (k_major && config.b_major != Major::k) return "a K-major matrix takes a K-major vector";
  if (shape.across > kWarpSize) return "a warp spans the tile's rows";
  const Matrix& a = gemm.a.matrix;
  return (k_major ? a.columns : a.rows) % shape.run == 0 ? nullptr : "the matrix's lines are whole words of 16 bytes";
}

const Kernel& vector_kernel(const KernelConfig& config) {
  return gemm_kernel(config, {.resources = vector_resources(config),
                              .header = "kernels/gemm_vector/kernel.cuh",
                              .body = "vector_gemm<kConfig>(params)",
                              .params = "MultistageParams"});
}

}  // namespace raddle::detail
