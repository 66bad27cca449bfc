// What the host descriptions of the GEMM kernels share.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "kernels/copy/host.hpp"
#include "kernels/gemm/params.cuh"
#include "raddle/packed.hpp"
#include "src/core/plan_builder.hpp"

namespace raddle::detail {

/// The slots of a GEMM's arguments. The extras come last.
enum class Buffer : unsigned char {
  workspace,
  a,
  b,
  c,
  bias,
  d,
  a_scales,
  b_scales,
  alpha,
  beta,
  output_scale,
  amax,
  numbers,
  addresses,
  pitches,
  report,
  extras
};

inline Slot extra_slot(std::size_t index) { return static_cast<std::size_t>(Buffer::extras) + index; }

/// Where each of a GEMM's arguments is in the plan that it is lowered to. One that is left out is null, or for a scalar
/// has its default.
struct GemmPlaces {
  std::array<Place, static_cast<std::size_t>(Buffer::extras) + kMostExtras> list{};

  Place& operator[](Slot slot) { return list.at(static_cast<std::size_t>(slot.index)); }
  const Place& operator[](Slot slot) const { return list.at(static_cast<std::size_t>(slot.index)); }
  [[nodiscard]] PlacedMatrix of(const PlacedMatrix& operand) const {
    return {(*this)[operand.place.slot], operand.matrix};
  }
};

/// A copy of A or B into scratch, which then takes its place. The rows of each matrix are the lines along which it is
/// read or written.
struct Repack {
  RepackConfig config;
  PlacedMatrix source;
  Matrix target;

  [[nodiscard]] std::int64_t bytes() const {
    return target.batch * target.rows * target.row_stride * size_of(target.dtype);
  }
};

/// A GEMM as a kernel sees it, in the kernel's own orientation. Each operand's place is its Buffer.
struct Gemm {
  KernelConfig kernel;  // its tile is open until one is chosen
  PlacedMatrix a;       // (m, k)
  PlacedMatrix b;       // (n, k)
  PlacedMatrix d;
  std::optional<Matrix> c{};
  std::optional<Matrix> bias{};
  PlacedMatrix a_scales{};
  PlacedMatrix b_scales{};
  std::vector<std::optional<Matrix>> extras{};  // nothing for a number
  std::optional<Grouping> groups{};
  std::vector<Repack> repacks{};
  std::optional<PackedLayout> packed{};  // of `a`, which then gives only its shape and the type that it is decoded to
  bool has_second_product = false;
  PlacedMatrix unsplit_a{};  // where the kernel splits f32: `a` and `b` as the caller has them
  PlacedMatrix unsplit_b{};
};

/// The launch that multiplies. Its scratch is the counters of a split, and then the partial sums.
struct GemmLaunch : Gemm {
  LaunchShape launch{};
  TileSchedule schedule{};
  std::int64_t counter_bytes = 0;
  std::int64_t partial_bytes = 0;
  Hints hints{};
};

/// The operands of the epilogue and of a split, which every GEMM kernel takes alike.
void bind_epilogue(Bindings& launch, GemmParams& field, const GemmLaunch& gemm, const GemmPlaces& places);

std::string initialiser_of(const EpilogueConfig& epilogue);

/// Adds the epilogue's expression, if it has one.
const Kernel& kernel_of(KernelDescription description, const EpilogueConfig& epilogue);

/// `description` lacks only what derives from the config.
const Kernel& gemm_kernel(const KernelConfig& config, KernelDescription description);

}  // namespace raddle::detail
