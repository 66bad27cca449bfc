#pragma once

#include <array>
#include <optional>

#include "kernels/group_table/host.hpp"
#include "kernels/quantize/params.cuh"

namespace raddle::detail {

struct QuantizedOutput {
  Span rows = Span::one;
  Span columns = Span::one;
  PlacedMatrix data;
  PlacedMatrix scales;  // with groups and blocks of all rows, a batch with a matrix for each group

  [[nodiscard]] QuantizedOutput transposed() const { return {columns, rows, data.transposed(), scales.transposed()}; }

  friend bool operator==(const QuantizedOutput&, const QuantizedOutput&) = default;
};

constexpr std::int64_t blocks_along(Span span, std::int64_t extent) {
  return span == Span::one ? extent : span == Span::block ? ceil_div<std::int64_t>(extent, kScaleBlock) : 1;
}

/// The arguments of a quantiser.
struct Quantization {
  PlacedMatrix source;
  QuantizedOutput first;
  std::optional<QuantizedOutput> second{};
  std::optional<Grouping> groups{};  // of the source's rows
  Place numbers{};
  Place report{};
  std::optional<PlacedMatrix> source_of_row{};  // if set, the groups' rows are gathered from the source; not on the cpu

  template <class Visit>
  void for_each_output(const Visit& visit) const {
    visit(first);
    if (second) visit(*second);
  }

  friend bool operator==(const Quantization&, const Quantization&) = default;
};

// For any kernel that has a TileQuantizer.
QuantizedConfig config_of(const QuantizedOutput& output);
std::string outputs_suffix(const QuantizeConfig& config);
std::string initialiser_of(const QuantizeConfig& config);
/// Only blocks that span tiles have `count` amaxes in scratch.
void bind_output(Bindings& launch, QuantizedParams& field, const QuantizedOutput& output, Place amaxes = {},
                 std::int64_t count = 0);

const Kernel& quantize_kernel(const QuantizeConfig& config, const Gpu& gpu);

/// Adds the pass that quantises, after those that it needs: the groups' table, and the amax of blocks that span tiles.
void add_quantize(PlanBuilder& plan, Quantization call);

}  // namespace raddle::detail
