// A workload as the library's calls.
#pragma once

#include <numeric>

#include "cli/workload/workload.hpp"
#include "raddle/grouped.hpp"

namespace raddle::detail::cli {

using Content = SketchedArray::Content;

inline constexpr i64 kListAlignment = 64;  // elements: each matrix of a list starts a cache line

inline i64 element_count(const ConstView& view) {
  return std::accumulate(view.shape.begin(), view.shape.begin() + view.rank, i64{1}, std::multiplies());
}

/// The operands of raddle::gemm, raddle::grouped_gemm or raddle::linear. A list's A, B, C and D hold all its matrices.
struct Views {
  enum Place { kA, kB, kD, kC };  // among the arrays that are asked for

  View a;
  View b;  // beside a packed weight, its expansion
  View d;
  Epilogue epilogue{};
  std::optional<View> table{};  // the i64s that describe the groups
  std::optional<PackedWeight> weight{};
};

/// Throws Error (unsupported_type) for types, orders or a bias that a grouped form cannot express.
Views views_of(const Workload& gemm, const Placer& place);

/// The next GEMM of a list, which has this shape. `rest` moves past it.
Views take_gemm(const Workload& list, Views& rest, const Shape& shape);

/// What `views.table` must hold.
std::vector<i64> table_contents(const Workload& gemm, Views views);

inline const char* call_name(const Workload& gemm) { return gemm.packing ? "linear" : gemm.operation->name.data(); }

/// What the planner gets. Throws Error if the library refuses the GEMM.
Problem problem_of(const Workload& gemm, const Gpu* gpu);

LayerSketch sketch_of(const Workload& layer);

/// Makes the calls. A move's arrays are its source, its target and any scales.
void call_on(const Workload& workload, const Placer& place, const Options& options);

/// Only plans them. Without a `gpu`, it is for the cpu back end.
inline Plans plans_of(const Workload& workload, const Gpu* gpu, const Options& options, const Placer& place) {
  const DryRun dry(gpu);
  call_on(workload, place, options);
  return dry.plans();
}

}  // namespace raddle::detail::cli
