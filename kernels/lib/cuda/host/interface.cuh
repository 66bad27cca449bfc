// What a user's kernel, compiled for the host, and the simulator know of each other beyond arch/host/hardware.cuh.
#pragma once

#include "kernels/lib/arch/host/hardware.cuh"

namespace raddle::detail::sim {

struct Index3 {
  u32 x, y, z;
};

enum class BuiltIn : u8 { thread_index, block_index, block_size, grid_size, lane };

/// A volatile access to global memory counts as an atomic one.
enum class Touch : u8 { read, write, atomic_read, atomic_write };

/// What the lanes of a mask do with their values when they meet.
enum class Exchange : u8 { sync, shuffle, ballot, match };

/// CUDA C++, as the simulator carries it out for the thread that is running.
struct Language {
  Index3 (*built_in)(BuiltIn);
  char* (*shared_memory)();

  /// Checks an access, which the caller then makes.
  void (*touch)(const void* code, const void* address, u64 bytes, Touch);
  /// An atomic operation reads with the first and writes with the second. No other thread runs in between.
  u64 (*begin_atomic)(Site, const char* name, const void* address, int bytes);
  void (*end_atomic)(void* address, int bytes, u64 value);
  void (*fence)();

  /// `barrier` tells apart those on one line. It returns how many threads voted.
  int (*sync_threads)(Site, int barrier, bool vote);
  u64 (*exchange)(Site, const char* name, Exchange, u32 mask, u64 value, u32 source_lane);
  u32 (*active_mask)(Site);
  /// The thread is at a `return;`.
  void (*returns)();

  void (*check_stack)(const void* code);
  void (*stop)(Site, const char* what, const char* did);

  bool called_too_early;  // by the initialiser of a global variable
};

/// Each parameter of a launch has this many bytes to itself.
inline constexpr int kParameterBytes = sizeof(TensorMap);

/// What a user's kernel exports as `raddle_entry`.
struct UserEntry {
  Hardware* hardware;  // the simulator fills these two in
  Language* language;
  void (*run)(const void* parameters);
  const int* codes;  // see Parameter
  int parameters;
  const char* image_begin;      // the library's code and constants
  const void* variables_begin;  // its `__device__` variables
  const char* image_end;
};

#ifdef RADDLE_USER_KERNEL
inline Language language{};
#endif

}  // namespace raddle::detail::sim
