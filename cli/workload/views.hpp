// A workload as the library's arguments, and where its groups lie in them.
#pragma once

#include "cli/workload/workload.hpp"
#include "raddle/grouped.hpp"

namespace raddle::detail::cli {

inline constexpr i64 kListAlignment = 64;  // elements: each matrix of a list starts a cache line

/// With a null pointer, and of rank 2 if there is no batch.
View packed(const Tensor& tensor, std::optional<i64> batch, i64 rows, i64 columns, Device device = Device::cpu());

i64 element_count(const ConstView& view);

/// The operands of raddle::gemm, raddle::grouped_gemm or raddle::linear. A list's A, B, C and D have rank 1, and hold
/// all its matrices.
struct Views {
  View a;
  View b;
  View d;
  Epilogue epilogue;
  std::optional<ConstView> table{};      // the i64s that describe the groups
  std::optional<PackedWeight> weight{};  // takes the place of B
};

/// A GEMM's, with null pointers, which is enough to plan. An amax has a stand-in. Throws Error (unsupported_type) for
/// types, orders or a bias that a grouped form cannot express.
Views unbound_views(const Workload& workload, Device device);

/// One group's matrix within an operand, in elements.
struct Place {
  i64 offset = 0;
  i64 row_stride = 0;
  i64 column_stride = 0;
};

struct Part {
  Shape shape;
  Place a;
  Place b;
  Place c;
  Place bias;
  Place d;
};

/// One for each group.
std::vector<Part> parts_of(const Workload& workload);

/// The contents of `views.table`, once the other views have their memory.
std::vector<i64> table_contents(const Workload& workload, const Views& views);

/// The library's arguments: for groups that are no list, for a list, and for a packed weight.
Groups groups_of(const Views& views);
GemmList list_of(const Workload& workload, const Views& views);
ValidCall<LinearPass> linear_call(const Views& views, const Options& options);

LayerSketch sketch_of(const Workload& layer);

/// Makes the calls of a workload that is no GEMM. A move's arrays are its source, its target and any scales.
void call_on(const Workload& workload, const Placer& place, const Options& options);

}  // namespace raddle::detail::cli
