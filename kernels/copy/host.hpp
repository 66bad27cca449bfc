#pragma once

#include <span>

#include "kernels/copy/params.cuh"
#include "kernels/group_table/host.hpp"

namespace raddle::detail {

/// The kernel moves bits, so the types of one size share it.
RepackConfig repack_config(DType type, bool transposes, bool whole_words, bool pads_groups = false);

const Kernel& repack_kernel(const RepackConfig& config, const Gpu& gpu);

struct CopyAxis {
  std::int64_t extent = 1;
  std::int64_t source_stride = 0;
  std::int64_t target_stride = 0;

  friend bool operator==(const CopyAxis&, const CopyAxis&) = default;
};

struct RepackOperands {
  PlacedMatrix source;
  PlacedMatrix target;
  std::span<const CopyAxis> outer{};    // further axes, in place of a batch
  std::optional<PlacedTable> blocks{};  // if the target pads groups
};

/// Throws Error (invalid_argument) if there are too many tiles.
void add_repack(PlanBuilder& plan, const RepackConfig& config, const RepackOperands& operands, std::string purpose);

}  // namespace raddle::detail
