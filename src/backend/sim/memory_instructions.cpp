// kernels/lib/arch/memory.cuh, but for ldmatrix and stmatrix.
#include <cstring>

#include "src/backend/sim/instructions.hpp"
#include "src/backend/sim/threads.hpp"

namespace raddle::detail::sim {
namespace {

void read_global(Site site, const void* address, int bytes) {
  const Thread& thread = enter("load_global", site);
  check_alignment(address, bytes);
  check_read(global_memory(thread), address, bytes);
}

/// The write must follow before the thread is next suspended.
void announce_write(Thread& thread, void* address, int bytes) {
  check_alignment(address, bytes);
  check_write(global_memory(thread), address, bytes);
  wake_word_waiters(grid_of(thread), address, static_cast<u32>(bytes));
}

void write_global(Site site, void* address, int bytes) { announce_write(enter("store_global", site), address, bytes); }

const void* read_shared(Site site, SharedAddress address, int bytes, int rank) {
  Block& block =
      rank == kOwnBlock ? *enter("load_shared", site).block : reach_block(enter_hopper("load_shared_at", site), rank);
  // A user's kernel has the read itself checked.
  if (block.watch) return block.shared.peek(address, static_cast<u32>(bytes));
  return block.shared.read(address, static_cast<u32>(bytes));
}

void* write_shared(Site site, SharedAddress address, int bytes, int rank) {
  Thread& thread = rank == kOwnBlock ? enter("store_shared", site) : enter_hopper("send_to_block", site);
  SharedMemory& shared = reach_block(thread, rank).shared;
  return shared.write(address, static_cast<u32>(bytes), shared.tag(thread.actor));
}

template <class Update>
u64 update_word(Thread& thread, u64* address, Update update) {
  maybe_yield(thread);
  announce_write(thread, address, 8);
  const u64 old = std::exchange(*address, update(*address));
  maybe_yield(thread);
  return old;
}

u64 atomic_add(Site site, u64* address, u64 value) {
  return update_word(enter("atomic_add", site), address, [=](u64 old) { return old + value; });
}

u64 atomic_compare_swap(Site site, u64* address, u64 expected, u64 desired) {
  return update_word(enter("atomic_compare_swap", site), address,
                     [=](u64 old) { return old == expected ? desired : old; });
}

void wait_until_equal(Site site, const u64* address, u64 value) {
  Thread& thread = enter("wait_until_equal", site);
  check_alignment(address, 8);
  check_read(global_memory(thread), address, 8);
  while (*address != value) {
    wait_among(grid_of(thread).word_waiters, thread,
               {Wait::Kind::word, reinterpret_cast<std::uintptr_t>(address), value});
  }
}

void copy_async(Site site, SharedAddress target, const void* source, int bytes) {
  Thread& thread = enter("copy_async", site);
  if (bytes < 0 || bytes > 16) fault("copies {} bytes, not 0 to 16", bytes);
  if (bytes > 0) {
    check_alignment(source, 16);
    check_read(global_memory(thread), source, bytes);
  }
  SharedMemory& shared = thread.block->shared;
  shared.begin_write(target, shared.tag(thread.actor));
  if (thread.block->watch) {
    if (bytes > 0) watch_global(thread, source, static_cast<u32>(bytes), Touch::read);
    watch_shared(thread, *thread.block, target, kChunkBytes, Touch::write);
  }
  thread.copies.push_back({source, target, bytes, thread.copy_groups});
}

/// Copies land as late as they can: in the wait that covers them.
void land_copies(Thread& thread, int groups) {
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group < groups; ++copy) {
    if (thread.block->watch) check_races(thread, *thread.block, copy->target, kChunkBytes, Touch::write);
    std::byte* const target = thread.block->shared.end_write(copy->target, false);
    if (copy->bytes == kChunkBytes) {
      std::memcpy(target, copy->source, kChunkBytes);
    } else {
      std::memset(target, 0, kChunkBytes);
      if (copy->bytes > 0) std::memcpy(target, copy->source, static_cast<std::size_t>(copy->bytes));
    }
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

void wait_for_copies(Site site, int pending) {
  Thread& thread = enter("wait_for_copies", site);
  land_copies(thread, thread.copy_groups - pending);
}

}  // namespace

void check_alignment(const void* address, int bytes) {
  if ((reinterpret_cast<std::uintptr_t>(address) & static_cast<u32>(bytes - 1)) != 0) {
    fault("is misaligned: it touches {} bytes at {}", bytes, address);
  }
}

const std::vector<Allowance>& global_memory(const Thread& thread) {
  if (!thread.block->prior_grid_done) {
    fault("touches global memory in a dependent launch before its block has called wait_for_prior_grid()");
  }
  return grid_of(thread).launch.memory;
}

void finish_copies(Thread& thread) { land_copies(thread, thread.copy_groups + 1); }

void install_memory_instructions(Hardware& hardware) {
  hardware.shared_base = kSharedBase;
  hardware.read_global = read_global;
  hardware.write_global = write_global;
  hardware.read_shared = read_shared;
  hardware.write_shared = write_shared;
  hardware.atomic_add = atomic_add;
  hardware.atomic_compare_swap = atomic_compare_swap;
  hardware.wait_until_equal = wait_until_equal;
  hardware.copy_async = copy_async;
  hardware.commit_copies = [] { ++running_thread->copy_groups; };
  hardware.wait_for_copies = wait_for_copies;
}

}  // namespace raddle::detail::sim
