// What a command is asked to run: the sweep of its command line, or that of each row of a test list.
#pragma once

#include "cli/input/sweep.hpp"

namespace raddle::detail::cli {

struct Request {
  /// A CUTLASS kernel's name carries types, so each gets a sweep of its own. They share their problems' numbers.
  std::vector<Sweep> sweeps;
  std::size_t cutlass_sweeps = 0;  // they come first
  std::size_t size = 0;            // the longest sweep's
};

/// At least one, and all of one operation. Throws UsageError.
std::vector<Request> read_requests(const Flags& flags);

/// As Sweep's.
bool narrows(const std::vector<Request>& requests);

}  // namespace raddle::detail::cli
