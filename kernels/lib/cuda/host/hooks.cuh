// The functions that the host compiler's instrumentation calls from a user's kernel. They take the place of the
// sanitizers' run-time libraries, and are compiled without instrumentation.
#pragma once

#include "kernels/lib/arch/host/host.cuh"
#include "kernels/lib/cuda/host/interface.cuh"

namespace raddle::detail::sim {

#define RADDLE_TOUCH(address, bytes, how) language.touch(__builtin_return_address(0), address, bytes, Touch::how)

#define RADDLE_HOOKS(kind, bytes, load, store)                                           \
  void __tsan_##kind##read##bytes(void* address) { RADDLE_TOUCH(address, bytes, load); } \
  void __tsan_##kind##write##bytes(void* address) { RADDLE_TOUCH(address, bytes, store); }

#define RADDLE_HOOKS_OF_SIZE(bytes)  \
  RADDLE_HOOKS(, bytes, read, write) \
  RADDLE_HOOKS(volatile_, bytes, atomic_read, atomic_write)

/// A block of memory need not be aligned to its size, so it is touched in pieces that are.
inline void touch_range(const void* code, const void* first, u64 bytes, Touch how) {
  const u64 bits = reinterpret_cast<u64>(first) | bytes | 16;
  const u64 piece = bits & -bits;
  for (u64 at = 0; at < bytes; at += piece) language.touch(code, static_cast<const char*>(first) + at, piece, how);
}

/// The initialisers of global variables run as the library is loaded, before the simulator has filled in its tables.
[[gnu::constructor(101)]] static void prepare_for_initialisers() {
  const auto too_early = []<class Result, class... Parameters>(Result (*&function)(Parameters...)) {
    function = [](Parameters...) {
      language.called_too_early = true;
      return Result();
    };
  };
  too_early(arch::hardware.pack_pair);
  too_early(arch::hardware.widen_f16);
  too_early(arch::hardware.round_to_int);
  too_early(language.built_in);
  too_early(language.stop);
  language.touch = [](const void*, const void*, u64, Touch) {};
  language.check_stack = [](const void*) {};
  language.returns = [] {};
}

/// What UndefinedBehaviorSanitizer passes first.
struct Violation {
  const char* file;
  int line;
};

extern "C" {

RADDLE_HOOKS_OF_SIZE(1)
RADDLE_HOOKS_OF_SIZE(2)
RADDLE_HOOKS_OF_SIZE(4)
RADDLE_HOOKS_OF_SIZE(8)
RADDLE_HOOKS_OF_SIZE(16)

void __tsan_read_range(void* first, u64 bytes) { touch_range(__builtin_return_address(0), first, bytes, Touch::read); }
void __tsan_write_range(void* first, u64 bytes) {
  touch_range(__builtin_return_address(0), first, bytes, Touch::write);
}

// The linker sends the kernel's calls of the C library here.
void* __real_memmove(void* target, const void* source, u64 bytes);
void* __real_memset(void* target, int byte, u64 bytes);

void* __wrap_memmove(void* target, const void* source, u64 bytes) {
  touch_range(__builtin_return_address(0), source, bytes, Touch::read);
  touch_range(__builtin_return_address(0), target, bytes, Touch::write);
  return __real_memmove(target, source, bytes);
}
void* __wrap_memset(void* target, int byte, u64 bytes) {
  touch_range(__builtin_return_address(0), target, bytes, Touch::write);
  return __real_memset(target, byte, bytes);
}
[[gnu::alias("__wrap_memmove")]] void* __wrap_memcpy(void*, const void*, u64);

void __tsan_init() {}
void __tsan_func_entry(void* /*caller*/) { language.check_stack(__builtin_return_address(0)); }
void __tsan_func_exit(void* /*unused*/) {}
void __tsan_vptr_update(void** /*pointer*/, void* /*value*/) {}

void __ubsan_handle_out_of_bounds(void* data, void* /*index*/) {
  const auto [file, line] = *static_cast<Violation*>(data);
  language.stop({file, line}, "an index", "is out of bounds: it lies outside its array");
}
/// A pointer has left its variable. Other memory than the stack has a better report from the access itself.
void __ubsan_handle_type_mismatch_v1(void* data, void* address) {
  constexpr u64 kNear = 64 << 10;
  if (reinterpret_cast<u64>(address) - reinterpret_cast<u64>(__builtin_frame_address(0)) + kNear > 2 * kNear) return;
  const auto [file, line] = *static_cast<Violation*>(data);
  language.stop({file, line}, "an access", "is out of bounds: it lies outside its local variable");
}
void __ubsan_handle_divrem_overflow(void* data, void* /*dividend*/, void* /*divisor*/) {
  const auto [file, line] = *static_cast<Violation*>(data);
  language.stop({file, line}, "an integer division", "divides by zero");
}
void __ubsan_handle_missing_return(void* data) {
  const auto [file, line] = *static_cast<Violation*>(data);
  language.stop({file, line}, "the function", "ends without returning its value");
}

/// `__shared__` variables are thread-local to the compiler, which calls this for their addresses.
void* __tls_get_addr(const u64* module_and_offset) { return language.shared_memory() + module_and_offset[1]; }
}

}  // namespace raddle::detail::sim
