#pragma once

#include "src/core/plan_builder.hpp"

namespace raddle::detail {

/// For each row of a result: a row of `matrix`, which may be negative for none, and its factor.
struct RowAddends {
  PlacedMatrix matrix;
  PlacedMatrix rows;
  PlacedMatrix factors;
};

struct ScaleRowsOperands {
  PlacedMatrix source;
  PlacedMatrix target;
  std::optional<PlacedMatrix> factors{};  // one for each row, in a row of any stride
  std::optional<RowAddends> addends{};
};

const Kernel& scale_rows_kernel(DType source, DType target, DType addend, const Gpu& gpu);

/// Adds nothing if the target is empty.
void add_scale_rows(PlanBuilder& plan, const ScaleRowsOperands& operands, std::string purpose);

}  // namespace raddle::detail
