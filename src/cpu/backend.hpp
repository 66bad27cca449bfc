// The `cpu` back end: plain threaded loops. Each sum runs through K in order, whatever the shape and the threads.
#pragma once

#include "src/plan/problem.hpp"

namespace raddle::detail::cpu {

/// Returns when D is written. A `thread_limit` of 0 allows one thread a core.
void run(const Problem& problem, const Arguments& arguments, int thread_limit);

}  // namespace raddle::detail::cpu
