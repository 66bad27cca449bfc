// Floats that both the host and the chosen device can reach. raddle itself never owns your matrices.
#pragma once

#include <cstddef>
#include <memory>
#include <raddle/view.hpp>
#include <stdexcept>

#ifdef HAVE_CUDA_RUNTIME
#include <cuda_runtime_api.h>

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

inline raddle::Device best_device() {
  return raddle::cuda_device_count() > 0 ? raddle::Device::cuda() : raddle::Device::cpu();
}

inline std::shared_ptr<float[]> shared_array(raddle::Device device, std::size_t count) {
  if (device == raddle::Device::cpu()) return std::shared_ptr<float[]>(new float[count]);
  void* memory = nullptr;
  check(cudaMallocManaged(&memory, count * sizeof(float)));
  return {static_cast<float*>(memory), cudaFree};
}

inline void wait_for(raddle::Device device) {
  if (device != raddle::Device::cpu()) check(cudaDeviceSynchronize());
}

#else

inline raddle::Device best_device() { return raddle::Device::cpu(); }

inline std::shared_ptr<float[]> shared_array(raddle::Device /*device*/, std::size_t count) {
  return std::shared_ptr<float[]>(new float[count]);
}

inline void wait_for(raddle::Device /*device*/) {}

#endif
