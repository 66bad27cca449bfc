// The operations that move a matrix and multiply nothing, as flags describe them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/input/flags.hpp"
#include "raddle/quantize.hpp"

namespace raddle::detail::cli {

/// A transpose, whose target is [N,M] in the source's order, or else a quantisation.
struct Move {
  std::int64_t m = 0;
  std::int64_t n = 0;
  Tensor source{};
  Tensor target{};
  std::optional<Block> block{};  // absent for a transpose
  Data data{};

  [[nodiscard]] const char* operation() const { return block ? "quantize" : "transpose"; }
};

/// With null pointers. A transpose's scales are empty.
struct MoveViews {
  View source;
  View target;
  View scales;
};

/// Whether --operation is transpose or quantize.
bool is_move(const ProblemFlags& flags);

/// Every combination of the flags' values, the earliest column changing fastest. Throws UsageError, also for a flag
/// that only GEMMs take.
std::vector<Move> parse_moves(const ProblemFlags& flags, const ChoiceFlags& choice);

MoveViews unbound_views(const Move& move, Device device);

/// Of the source, the target and the scales.
double byte_count(const Move& move);

/// As --block takes it; empty for a transpose.
std::string block_text(const Move& move);

}  // namespace raddle::detail::cli
