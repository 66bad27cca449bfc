// Packed weights, as flags and suite files describe them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "raddle/packed.hpp"

namespace raddle::detail::cli {

struct ProblemFlags;

/// How a weight is packed, whatever its shape.
struct Packing {
  WeightFormat format = WeightFormat::int4;
  std::int64_t group_size = 0;  // 0 for the format's usual one
  bool has_zeros = false;
};

/// In any letter case.
std::optional<WeightFormat> to_format(std::string_view text);

bool takes_zero_points(WeightFormat format);

/// With the format's usual scales, beside activations of `type`.
PackedLayout layout_of(const Packing& packing, DType type, std::int64_t matrices, std::int64_t rows,
                       std::int64_t columns);

/// Of the codes, the scales and the zero points, without any padding.
double weight_bytes(const PackedLayout& layout);

/// What --B, --group_size and --zero_points say; nothing unless --B is a format. `a` is --A's type, if that is settled:
/// int8 is a format only beside a float. Throws UsageError.
std::optional<Packing> parse_packing(const ProblemFlags& flags, std::optional<DType> a);

/// Throws UsageError if `flag`, whose value is `text`, is `asked` for beside the packed weight of `flags`.
void refuse_beside_packed(const ProblemFlags& flags, bool asked, std::string_view flag, std::string_view text,
                          std::string_view rule);

}  // namespace raddle::detail::cli
