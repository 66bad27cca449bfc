#pragma once

#include "kernels/packed/host.hpp"

namespace raddle::detail {

/// The memory of OrderParams.
struct OrderOperands {
  PlacedWeight weight;
  PlacedMatrix source;
  PlacedMatrix target;
  std::optional<PlacedMatrix> ends{};
  std::optional<PlacedMatrix> source_of_row{};
};

const Kernel& order_kernel(const Gpu& gpu);

/// Not on the cpu.
void add_order(PlanBuilder& plan, const OrderOperands& operands);

}  // namespace raddle::detail
