// The loads, stores, atomic operations and fences of plain CUDA C++.
#include <cstring>
#include <utility>

#include "src/backend/sim/instructions.hpp"
#include "src/backend/sim/threads.hpp"
#include "src/backend/sim/user_library.hpp"

namespace raddle::detail::sim {
namespace {

/// A thread that reads one value this often in a row is taken to be waiting for another.
constexpr int kPollsBeforeSleep = 4096;

/// A thread lets others run after this many plain loads. If it is spinning on one, the store that it awaits is a race.
constexpr u32 kLoadsBeforeYield = 1 << 16;

constexpr std::array kTouchNames{"a load", kStore, "a volatile load", "a volatile store"};

bool lies_in(const void* address, const void* first, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(first) < bytes;
}

/// The thread's local variables, the kernel's parameters, and the tables through which it calls the simulator.
bool is_private(const Thread& thread, const void* address) {
  if (address < watch_of(thread).stack_top && address > __builtin_frame_address(0)) return true;
  const UserEntry& entry = thread.actor.naming->library.entry();
  const Launch& launch = grid_of(thread).launch;
  return lies_in(address, entry.language, sizeof(Language)) || lies_in(address, entry.hardware, sizeof(Hardware)) ||
         lies_in(address, launch.params, launch.params_bytes);
}

Block* owner_of(Thread& thread, const void* address) {
  for (Block& block : thread.block->cluster.blocks) {
    if (block.shared.is_near(address)) return &block;
  }
  return nullptr;
}

void access_shared(Thread& thread, Block& block, const void* pointer, u32 bytes, Touch how) {
  const SharedAddress address = block.shared.address_of(pointer);
  const UserLibrary& library = thread.actor.naming->library;
  const u32 offset = address - kSharedBase;
  const SharedVariable* const variable = library.variable_at(offset);
  if (variable != nullptr && variable->is_guard) return;
  const auto dynamic_bytes = static_cast<u32>(grid_of(thread).launch.shape.shared_bytes) - library.dynamic_offset();
  const u64 end = variable != nullptr ? variable->offset + variable->bytes : library.dynamic_offset() + dynamic_bytes;
  if ((variable == nullptr && offset < library.dynamic_offset()) || u64{offset} + bytes > end) {
    fault("of {} is out of bounds: it lies outside shared memory{}", library.name_of(offset),
          offset < library.dynamic_offset() ? "" : fmt::format(", whose dynamic part has {} bytes", dynamic_bytes));
  }
  watch_shared(thread, block, address, bytes, how);
  if (how != Touch::write) block.shared.read(address, bytes);
  if (writes(how)) block.shared.write(address, bytes, block.shared.tag(thread.actor));
}

void access_global(Thread& thread, const void* address, u32 bytes, Touch how) {
  const UserEntry& entry = thread.actor.naming->library.entry();
  if (address < entry.image_begin || address >= entry.image_end) {
    (writes(how) ? check_write : check_read)(global_memory(thread), address, bytes);
  } else if (writes(how) && address < entry.variables_begin) {
    fault("writes a constant");
  }
  check_alignment(address, static_cast<int>(bytes));
  watch_global(thread, address, bytes, how);
  if (how == Touch::write) watch_of(thread).wrote_since_fence = true;
}

u64 value_at(const void* address, u32 bytes) {
  u64 value = 0;
  std::memcpy(&value, address, min(bytes, 8U));
  return value;
}

/// Lets other threads run before an atomic read, for as long as it takes if the thread is only spinning.
void poll(Thread& thread, const void* address, u32 bytes) {
  ThreadWatch& own = watch_of(thread);
  if (own.polled != address || own.polls == 0 || own.polled_value != value_at(address, bytes)) {
    own.polls = 0;
    maybe_yield(thread);
  } else if (own.polls < kPollsBeforeSleep) {
    yield(thread);
  } else {
    wait_among(grid_of(thread).word_waiters, thread,
               {Wait::Kind::change, reinterpret_cast<std::uintptr_t>(address), 0});
  }
}

/// After poll(), and after the access has been checked.
void count_poll(Thread& thread, const void* address, u32 bytes) {
  ThreadWatch& own = watch_of(thread);
  own.polled = address;
  own.polled_value = value_at(address, bytes);
  ++own.polls;
}

void acquire(Thread& thread, const void* address, u32 bytes) {
  count_poll(thread, address, bytes);
  ThreadWatch& own = watch_of(thread);
  const auto& published = thread.block->watch->launch.published;
  if (const auto found = published.find(address); found != published.end()) own.known.seen.join(found->second);
}

void fence() {
  ThreadWatch& own = watch_of(*running_thread);
  release(*running_thread, own.known);
  own.known.fenced = own.known.seen;
  own.wrote_since_fence = false;
}

/// Whoever sees an atomic write also comes after that write itself. An epoch cannot be split, so this holds only if the
/// write is the thread's only one since its fence.
void publish(Thread& thread, const void* address) {
  ThreadWatch& own = watch_of(thread);
  if (own.known.fenced.empty()) return;
  Clock& published = thread.block->watch->launch.published[address];
  published.join(own.known.fenced);
  if (own.wrote_since_fence) return;
  published.advance(thread.actor.block, static_cast<u32>(thread.actor.thread), {&own.epoch, 1});
  ++own.epoch;
}

void note_load(Thread& thread, const void* code, const void* address) {
  ThreadWatch& own = watch_of(thread);
  own.loaded = address;
  own.loading_code = static_cast<const char*>(code);
  if (++own.loads % kLoadsBeforeYield == 0) yield(thread);
}

/// Code that relies on a warp's lanes keeping in step marks its shared memory volatile. They do not keep in step, so
/// such accesses are ordinary ones.
void touch(const void* code, const void* address, u64 size, Touch how) {
  Thread& thread = *running_thread;
  if (is_private(thread, address)) return;
  enter(kTouchNames[static_cast<std::size_t>(how)], {static_cast<const char*>(code), Site::kCode});
  watch_of(thread).returned = false;
  const auto bytes = static_cast<u32>(size);
  if (how != Touch::atomic_read) watch_of(thread).polls = 0;
  if (how == Touch::read) note_load(thread, code, address);
  if (how == Touch::atomic_read) poll(thread, address, bytes);
  if (Block* const block = owner_of(thread, address)) {
    access_shared(thread, *block, address, bytes, writes(how) ? Touch::write : Touch::read);
    if (how == Touch::atomic_read) count_poll(thread, address, bytes);
    return;
  }
  access_global(thread, address, bytes, how);
  if (how == Touch::atomic_read) acquire(thread, address, bytes);
  if (how != Touch::atomic_write) return;
  publish(thread, address);
  wake_word_waiters(grid_of(thread), address, bytes);
}

u64 begin_atomic(Site site, const char* name, const void* address, int size) {
  Thread& thread = enter(name, site);
  const auto bytes = static_cast<u32>(size);
  ThreadWatch& own = watch_of(thread);
  own.returned = false;
  if (std::exchange(own.loaded, nullptr) == address && std::string_view(name).starts_with("atomicCAS")) {
    thread.block->watch->launch.guesses.insert(own.loading_code);
  }
  poll(thread, address, bytes);
  if (Block* const block = owner_of(thread, address)) {
    access_shared(thread, *block, address, bytes, Touch::atomic_write);
  } else {
    access_global(thread, address, bytes, Touch::atomic_write);
  }
  acquire(thread, address, bytes);
  return value_at(address, bytes);
}

void end_atomic(void* address, int size, u64 value) {
  const auto bytes = static_cast<u32>(size);
  const bool changes = value != value_at(address, bytes);
  std::memcpy(address, &value, bytes);
  publish(*running_thread, address);
  if (changes) wake_word_waiters(grid_of(*running_thread), address, bytes);
}

}  // namespace

void install_cuda_memory(Language& language) {
  language.shared_memory = [] { return reinterpret_cast<char*>(running_thread->block->shared.start()); };
  language.touch = touch;
  language.begin_atomic = begin_atomic;
  language.end_atomic = end_atomic;
  language.fence = fence;
}

}  // namespace raddle::detail::sim
