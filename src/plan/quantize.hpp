// Checks and plans a quantiser.
#pragma once

#include <optional>

#include "raddle/quantize.hpp"
#include "src/plan/routine.hpp"

namespace raddle::detail {

struct QuantizedOutput {
  Span rows = Span::one;
  Span columns = Span::one;
  Matrix data;
  Matrix scales;  // with groups and blocks of all rows, a batch with a matrix for each group
  void* data_address = nullptr;
  void* scales_address = nullptr;
};

/// A valid call.
struct Quantization {
  Matrix source;
  const void* source_address = nullptr;
  std::vector<QuantizedOutput> outputs;
  std::optional<Grouping> groups;
  const void* numbers = nullptr;
  std::int32_t* report = nullptr;
  std::vector<NamedMemory> memory;
};

/// `groups` may be null.
Quantization validate_quantize(const ConstView& x, const Groups* groups, std::span<const Quantized> outputs);

Routine plan_quantize(Quantization call, int sm_limit, const Gpu& gpu);

}  // namespace raddle::detail
