// From the caller's views to the normal form. Nothing is allocated or formatted unless a rule is broken.
#pragma once

#include <cstddef>

#include "src/plan/checks.hpp"

namespace raddle::detail {

struct Call {
  Problem problem;
  Arguments arguments;  // without a workspace
  Device device;
};

/// Throws Error with the argument, its value and the rule. With `groups`, a D of rank 2 counts as a batch with a
/// matrix for each group, each of which is all of it.
Call validate(const ConstView& a, const ConstView& b, const View& d, const Epilogue& epilogue, const Options& options,
              Purpose purpose, const Grouping* groups = nullptr);

/// Checks the pointers that a grouped call adds, and that they stay clear of what is written.
void check_group_memory(const Call& call, const Options& options, Purpose purpose);

Preferences preferences_of(const Options& options);

/// Throws unless this memory is aligned and apart from everything else in the call.
void check_workspace(const Call& call, const void* workspace, std::size_t bytes);

}  // namespace raddle::detail
