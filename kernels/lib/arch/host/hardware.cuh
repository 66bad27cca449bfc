// What a kernel compiled for the host and the simulator in src/backend/sim/ know of each other.
#pragma once

#include "kernels/lib/base.cuh"

namespace raddle::detail::sim {

/// A line of kernel source.
struct Site {
  /// In place of a line: `file` is then an address in the kernel's code, whose line is looked up if it is needed.
  static constexpr int kCode = -1;

  const char* file = nullptr;
  int line = 0;

  /// As a default argument, the caller's line. An address leads on to the user's line where the caller is a header's.
#ifdef RADDLE_USER_KERNEL
  [[gnu::noinline]] static Site here() {
    asm volatile("");  // or two calls could become one
    return {static_cast<const char*>(__builtin_return_address(0)), kCode};
  }
#else
  static constexpr Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }
#endif

  friend constexpr bool operator==(const Site&, const Site&) = default;
};

/// Not zero, so that a kernel which forgets shared_base() fails.
inline constexpr SharedAddress kSharedBase = 1024;

/// In place of a rank in the cluster: the calling thread's block, through an instruction that needs no cluster.
inline constexpr int kOwnBlock = -0x7fffffff;

struct Identity {
  int thread = 0;
  int block = 0;
  int blocks = 0;
  int cluster_rank = 0;
};

struct BoxOrigin {
  int x = 0;
  int y = 0;
  int z = 0;
  int end = -1;  // of the lines, with a ragged tensor map
};

/// A WGMMA but for its accumulators.
struct Wgmma {
  u64 a = 0;
  u64 b = 0;
  int n = 0;
  DType input = DType::f16;
  bool transpose_a = false;
  bool transpose_b = false;
  bool accumulate = false;
  DType input_b = DType::f16;
  bool a_in_registers = false;

  friend constexpr bool operator==(const Wgmma&, const Wgmma&) = default;
};

/// The instructions, as the simulator carries them out for the thread that is running. kernels/lib/arch/ describes
/// them.
struct Hardware {
  SharedAddress shared_base;  // of the dynamic shared memory

  Identity (*identity)();
  int (*shuffle)(Site, int value, int lane);
  bool (*elect_one)(Site);
  void (*set_registers)(Site, int count, bool grow);
  void (*wait_for_prior_grid)();

  void (*sync_warp)(Site);
  void (*sync_block)(Site);
  bool (*sync_threads)(Site, int id, int threads, bool vote);
  void (*cluster_arrive)(Site);
  void (*cluster_wait)(Site);
  void (*mbarrier_init)(Site, SharedAddress barrier, int arrivals);
  void (*mbarrier_arrive)(Site, SharedAddress barrier, int rank, int expected_bytes);
  void (*mbarrier_wait)(Site, SharedAddress barrier, u32 parity);

  /// These four check an access, and the caller then makes it.
  void (*read_global)(Site, const void* address, int bytes);
  void (*write_global)(Site, void* address, int bytes);
  const void* (*read_shared)(Site, SharedAddress address, int bytes, int rank);
  void* (*write_shared)(Site, SharedAddress address, int bytes, int rank);
  u64 (*atomic_add)(Site, u64* address, u64 value);
  u64 (*atomic_compare_swap)(Site, u64* address, u64 expected, u64 desired);
  void (*wait_until_equal)(Site, const u64* address, u64 value);
  void (*copy_async)(Site, SharedAddress target, const void* source, int bytes);
  void (*commit_copies)();
  void (*wait_for_copies)(Site, int pending);

  void (*load_matrices)(Site, SharedAddress row, bool transpose, u32* words);
  void (*store_matrices)(Site, SharedAddress row, bool transpose, const u32* words, int count);
  void (*mma_sync)(Site, DType input, void* acc, const u32* a, u64 b);
  void (*mma_sync_f64)(Site, double* acc, const double* a, const double* b);
  bool (*any_lane)(Site, bool vote);

  void (*tma_load)(Site, SharedAddress target, const TensorMap&, SharedAddress barrier, BoxOrigin, int ranks);
  void (*tma_prefetch)(Site, const TensorMap&, BoxOrigin);
  void (*leave_undefined)(Site, SharedAddress first, int bytes);
  void (*tma_store)(Site, const TensorMap&, SharedAddress source, BoxOrigin);
  void (*commit_tma_stores)();
  void (*wait_for_tma_reads)(Site, int pending);
  void (*fence_async_proxy)(Site);

  void (*wgmma_fence)();
  void (*wgmma_commit)();
  void (*wgmma_wait)(Site, int pending);
  void (*wgmma)(Site, void* acc, const Wgmma&, const u32* a);

  u32 (*pack_pair)(DType, float low, float high);
  float (*widen_f16)(u16 bits);
  int (*round_to_int)(double value);
};

/// What RADDLE_KERNEL exports under the kernel's name.
struct KernelEntry {
  Hardware* hardware;  // the simulator fills this in
  void (*run)(const void* params);
  u64 params_bytes;
  int max_threads;
  int blocks_per_sm;
};

}  // namespace raddle::detail::sim
