// A plan's contents: the launches that compute a Problem, in order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/params.cuh"
#include "src/plan/gpu.hpp"
#include "src/plan/problem.hpp"

namespace raddle::detail {

enum class Buffer : unsigned char { a, b, c, bias, d, workspace, a_scales, b_scales };

/// A matrix that starts `offset` bytes into one of the call's buffers.
struct Operand {
  Buffer buffer = Buffer::a;
  std::int64_t offset = 0;
  Matrix matrix;
};

/// Bytes of the workspace.
struct Region {
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
};

struct LaunchShape {
  int blocks = 0;
  int cluster = 1;  // blocks in a cluster; 1 launches without clusters
  int threads = 0;
  int shared_bytes = 0;
  bool dependent = false;  // may start before the kernel ahead of it in the stream has finished
};

/// One launch. Operands are in the kernel's own orientation. A repack reads `a` and writes `d`; a reduce has no A or B.
/// A table step has the D of the step that it serves, and does not touch it. A clear step zeroes amax.
struct Step {
  KernelConfig kernel;
  LaunchShape launch;
  std::optional<Operand> a{};
  std::optional<Operand> b{};
  std::optional<Operand> c{};
  std::optional<Operand> bias{};
  Operand d{};
  TileSchedule schedule{};
  KernelConfig producer{};  // the kernel that a reduce or a table step works with
  Region counters{};
  Region partials{};
  Region table{};
  Hints hints{};
  std::optional<Operand> a_scales{};
  std::optional<Operand> b_scales{};
  std::vector<Matrix> extras{};
};

/// What the cost model expects of a candidate, repacks and reduction included.
struct Estimate {
  double microseconds = 0;
  double dram_bytes = 0;  // read from DRAM into L2
  double l2_bytes = 0;    // read from L2 into shared memory; a multicast counts once
  double waves = 0;
};

/// A way to run a problem. Forcing `kernel_name(kernel)` and `schedule` through Options gives exactly this one.
struct Candidate {
  KernelConfig kernel;
  Schedule schedule;  // nothing in it is left automatic
  Estimate estimate;
};

struct StepList {
  Problem problem;
  Preferences preferences;
  const Gpu* gpu = nullptr;         // null for the cpu back end, which has no steps; Gpus live as long as the process
  std::optional<Candidate> choice;  // absent if there are no steps
  std::vector<Step> steps;
  std::size_t workspace_bytes = 0;
};

}  // namespace raddle::detail
