// How the model says that a kernel broke a rule.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>

#include "kernels/lib/cuda/host/interface.cuh"

namespace raddle::detail::sim {

class UserLibrary;

/// Says only what happened. The scheduler adds who did it and where, and the launch adds the kernel and the seed.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void throw_fault(fmt::string_view format, fmt::format_args arguments);

template <class... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void fault(fmt::string_view format, Arguments... arguments) {
  throw_fault(format, fmt::make_format_args(arguments...));
}

/// How reports name the threads and the lines of a user's kernel.
struct Naming {
  Index3 grid;
  Index3 block;
  const UserLibrary& library;
};

/// The coordinates of element `index` of a box, with x running fastest.
inline Index3 coordinates_of(int index, Index3 box) {
  const auto rest = static_cast<u32>(index);
  return {rest % box.x, rest / box.x % box.y, rest / box.x / box.y};
}

/// A thread at an instruction.
struct Actor {
  int block = 0;
  int thread = 0;
  const char* instruction = "";
  Site site;
  const Naming* naming = nullptr;  // only in a user's kernel
};

/// As "block 3, warp 1, lane 0", or in a user's kernel as "thread (5, 1) of block 3".
std::string thread_of(const Actor& actor);

/// As "kernels/gemm_reduce/kernel.cuh:56".
std::string line_of(const Actor& actor);

/// As "block 3, warp 1, lane 0, at kernels/gemm_reduce/kernel.cuh:56".
std::string place_of(const Actor& actor);

/// As "wgmma (block 3, warp 1, lane 0, at kernels/gemm_reduce/kernel.cuh:56)".
std::string describe(const Actor& actor);

}  // namespace raddle::detail::sim
