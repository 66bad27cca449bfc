// How a call runs. Set fields by name: later releases add more at the end.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "raddle/package.hpp"

namespace raddle {

/// How the K extent of an output tile is shared between blocks. Every mode adds partial sums in a fixed order.
enum class Split : unsigned char {
  automatic,
  none,      ///< Whole tiles.
  serial,    ///< `slices` blocks share each tile, and the last to arrive adds up.
  parallel,  ///< `slices` blocks share each tile, and a second kernel adds up.
  cluster,   ///< A cluster of `slices` blocks shares each tile and adds up in shared memory (sm_90).
  stream_k,  ///< All the work is dealt out evenly over the SMs, across tile borders.
  /// Waves of whole tiles, then a shared tail. With `slices` of 1, Stream-K covers the last full wave and the partial
  /// one; with more, each tile of the partial wave is split that many ways.
  hybrid,
};

/// The direction in which a group of tile rows or columns is walked.
enum class Raster : unsigned char { automatic, along_m, along_n };

/// Overrides of the planner. A forced schedule runs as asked or is refused; 0 and `automatic` leave the choice open.
struct Schedule {
  Split split = Split::automatic;
  int slices = 0;
  Raster raster = Raster::automatic;
  int raster_group = 0;  ///< Width of a group, in clusters of tiles; 1 is the plain order.

  friend bool operator==(const Schedule&, const Schedule&) = default;
};

/// How a call runs. The cpu back end is always batch-invariant, uses no stream and no workspace, takes `sm_limit` as a
/// number of threads, ignores `fast_accum`, and refuses a `kernel` or a `schedule`.
struct Options {
  void* stream = nullptr;  ///< A cudaStream_t; null is the legacy default stream of the thread's context.

  /// Scratch memory on the operands' device, aligned to 16 bytes, of at least Plan::workspace_bytes(). It needs no
  /// clearing: whatever it holds, the odds that a counter of a tile split n ways mistakes that for its own state are
  /// under n^2 in 2^63. Without it, `allocator` is asked; without both, the library uses its own.
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  /// Called at most once a call. The memory must stay valid until the work on `stream` is done; null means that there
  /// is none.
  std::function<void*(std::size_t bytes)> allocator{};

  int sm_limit = 0;              ///< Occupy at most this many SMs; 0 is all.
  bool batch_invariant = false;  ///< A row's bits depend neither on M, nor its position, nor `sm_limit`.
  bool allow_tf32 = false;       ///< Round f32 operands to tf32, which is faster.

  /// Choose among the kernels whose names match: pieces separated by `*`, found in order anywhere in the name. The set
  /// of kernels, and their names, change between releases. In a fused layer, the pattern holds for those GEMMs that
  /// have such a kernel.
  std::string kernel{};
  Schedule schedule{};

  /// A compute capability (80, 86, 89, 90) to plan for without a GPU, or to simulate. 0 is the device's own, and 90 on
  /// the simulator. A call on a GPU takes only that GPU's.
  int arch = 0;

  /// Leave whole fp8 sums to the tensor cores, which keep about 14 bits. It has no effect beside block scales.
  bool fast_accum = false;
};

}  // namespace raddle
