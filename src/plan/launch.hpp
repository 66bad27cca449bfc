// Turns steps into kernel parameters and launches. The `cuda` and `sim` back ends each supply a Launcher.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "src/plan/steps.hpp"

namespace raddle::detail {

/// A rank-3 tensor and the box in which the copy engine moves it, innermost axis first.
struct TensorMapSpec {
  const void* base = nullptr;
  DType dtype = DType::f32;
  bool round_to_tf32 = false;  // loads round f32 to tf32
  std::array<std::uint64_t, 3> extents{};
  std::array<std::uint64_t, 2> stride_bytes{};  // of axes 1 and 2
  std::array<std::uint32_t, 3> box{};
  int swizzle_bytes = 0;  // 32, 64 or 128; 0 for none
  bool ragged = false;    // see kRaggedLines

  friend bool operator==(const TensorMapSpec&, const TensorMapSpec&) = default;
};

class Launcher {
 public:
  virtual ~Launcher() = default;

  virtual TensorMap encode(const TensorMapSpec& spec) = 0;

  /// Queues `step.kernel` with the one argument at `params`, which is aligned to 64 bytes and is valid only until this
  /// returns.
  virtual void launch(const Step& step, const void* params, std::size_t params_bytes) = 0;
};

template <class Params>
void launch_with(const Step& step, const Params& params, Launcher& launcher) {
  if constexpr (alignof(Params) >= 64) {
    launcher.launch(step, &params, sizeof(params));
  } else {
    alignas(64) const Params aligned = params;
    launcher.launch(step, &aligned, sizeof(aligned));
  }
}

/// The first element of `operand`.
const std::byte* address_of(const Operand& operand, const Arguments& arguments);

void launch_steps(const StepList& steps, const Arguments& arguments, Launcher& launcher);

}  // namespace raddle::detail
