// What a transpose or a quantisation must write, bit for bit. It is worked out on the host.
#pragma once

#include <cstddef>
#include <vector>

#include "cli/input/moves.hpp"

namespace raddle::detail::cli {

using Bytes = std::vector<std::byte>;

struct Moved {
  Bytes target;
  Bytes scales;
};

/// The source must be finite. Everything lies as in unbound_views.
Moved expected_move(const Move& move, const Bytes& source);

}  // namespace raddle::detail::cli
