// From the caller's views to the normal form. Nothing is allocated or formatted unless a rule is broken.
#pragma once

#include <cstddef>
#include <string_view>

#include "src/plan/problem.hpp"

namespace raddle::detail {

inline constexpr std::int64_t kMaxExtent = INT32_MAX;

/// To plan, pointers may be null and are not checked for overlap.
enum class Purpose : unsigned char { run, plan };

struct Call {
  Problem problem;
  Arguments arguments;  // without a workspace
  Device device;
};

/// Throws Error with the argument, its value and the rule. With `groups_in_d`, a D of rank 2 counts as a batch of
/// that many, each of which is all of it.
Call validate(const ConstView& a, const ConstView& b, const View& d, const Epilogue& epilogue, const Options& options,
              Purpose purpose, std::int64_t groups_in_d = 0);

/// Checks what concerns one view alone.
Matrix checked_matrix(std::string_view name, const ConstView& view, Device device, int least_rank);

/// Checks the pointers that a grouped call adds, and that they stay clear of what is written.
void check_group_memory(const Call& call, const Options& options, Purpose purpose);

Preferences preferences_of(const Options& options);

/// Throws unless this memory is aligned and apart from everything else in the call.
void check_workspace(const Call& call, const void* workspace, std::size_t bytes);

}  // namespace raddle::detail
