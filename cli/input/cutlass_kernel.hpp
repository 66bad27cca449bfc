// The names of CUTLASS 3's sm90 GEMM kernels, and what they ask for here.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cli/input/flags.hpp"

namespace raddle::detail::cli {

struct CutlassKernel {
  // As the flags --A, --B, --C and --D.
  std::string a;
  std::string b;
  std::string c;
  std::string d;
  std::string shape;  // our name, up to the stages: "pingpong_128x128x64_1x2"
  int stages = 0;     // 0 for automatic
  int warps = 0;
  bool stream_k = false;
  bool fast_accum = false;

  /// A pattern for our kernel with these stages, which may be "*".
  [[nodiscard]] std::string pattern(std::string_view with_stages) const;
  /// The flags with the kernel's types, orders and accumulation. Absent if they ask for others.
  [[nodiscard]] std::optional<ProblemFlags> applied_to(ProblemFlags flags) const;
};

/// Absent if the pattern is not meant for CUTLASS. Throws UsageError if it is, but is no whole name or has no
/// equivalent.
std::optional<CutlassKernel> parse_cutlass_kernel(std::string_view pattern);

}  // namespace raddle::detail::cli
