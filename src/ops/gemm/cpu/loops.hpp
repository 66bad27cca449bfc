// GEMMs on the `cpu` back end: plain threaded loops. Each sum runs through K in order, whatever the shape and the
// threads.
#pragma once

#include "kernels/gemm/launch.hpp"
#include "src/ops/gemm/problem/problem.hpp"

namespace raddle::detail::cpu {

/// A dense GEMM, whose arguments are numbered by Buffer.
struct Part {
  Problem problem;
  Arguments arguments;
};

struct Parts {
  std::vector<Part> parts;
  std::int32_t report = 0;
};

/// A grouped call as the dense GEMMs that it stands for. Only for memory that the host can read.
Parts parts_of(const Problem& problem, const Arguments& arguments);

/// Returns when D is written. A `thread_limit` of 0 allows one thread a core.
void run(const Problem& problem, const Arguments& arguments, int thread_limit);

}  // namespace raddle::detail::cpu
