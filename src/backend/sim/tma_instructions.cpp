// kernels/lib/arch/tma.cuh.
#include <algorithm>
#include <cstring>

#include "src/backend/sim/instructions.hpp"
#include "src/backend/sim/threads.hpp"
#include "src/core/convert.hpp"

namespace raddle::detail::sim {
namespace {

Box box_of(const Thread& thread, const TensorMap& map, BoxOrigin origin, SharedAddress address) {
  const Launch& launch = grid_of(thread).launch;
  // A user's kernel takes its maps by value, so the host has copied them.
  if (launch.watch == nullptr &&
      reinterpret_cast<std::uintptr_t>(&map) - reinterpret_cast<std::uintptr_t>(launch.params) >= launch.params_bytes) {
    fault("uses a copy of a tensor map, but TMA needs the one in the kernel's parameters");
  }
  return {map, origin, address};
}

/// Calls `visit` with the line, the chunk's offset in it and how many of its bytes are inside the tensor, if any are.
template <class Visit>
void for_each_inner_chunk(const Box& box, Visit visit) {
  for (u32 index = 0; index < box.lines(); ++index) {
    const Box::Line line = box.line(index);
    for (u32 at = line.begin; at < line.end; at += kChunkBytes) visit(line, at, std::min(kChunkBytes, line.end - at));
  }
}

void check_lines(Thread& thread, const Box& box, Touch how) {
  const auto check = how == Touch::read ? check_read : check_write;
  for (u32 index = 0; index < box.lines(); ++index) {
    const Box::Line line = box.line(index);
    if (line.global == nullptr) continue;
    check(global_memory(thread), line.global, line.end - line.begin);
    if (thread.block->watch) watch_bulk(thread, line.global, line.end - line.begin, how);
  }
}

void copy_chunk(std::byte* target, const std::byte* source, u32 bytes) {
  if (bytes == kChunkBytes) {
    std::memcpy(target, source, kChunkBytes);  // a constant size is one move
  } else {
    std::memcpy(target, source, bytes);
  }
}

void land_load(const Box& box, Block& block, SharedAddress barrier) {
  for (u32 index = 0; index < box.lines(); ++index) {
    const Box::Line line = box.line(index);
    for (u32 at = 0; at < box.line_bytes(); at += kChunkBytes) {
      std::byte* const chunk = block.shared.end_write(box.chunk(line.offset + at), true);
      std::memset(chunk, 0, kChunkBytes);
      if (at < line.begin || at >= line.end) continue;
      copy_chunk(chunk, line.global + (at - line.begin), std::min(kChunkBytes, line.end - at));
      if (!box.rounds_to_tf32()) continue;
      for (u32 i = 0; i < kChunkBytes; i += 4) write_as(chunk + i, round_to_tf32(read_as<float>(chunk + i)));
    }
  }
  --block.loads_in_flight;
  deliver_bytes(mbarrier_at(block, barrier), static_cast<int>(box.bytes()));
}

void start_load(Thread& thread, const Box& box, Block& block, SharedAddress barrier) {
  Mbarrier& full = mbarrier_at(block, barrier);
  const SharedMemory::Tag tag = block.shared.tag(thread.actor);
  for (u32 at = 0; at < box.bytes(); at += kChunkBytes) block.shared.begin_write(box.chunk(at), tag);
  if (block.watch) watch_tma_load(thread, block, box.chunk(0) & ~127U, box.bytes(), full);
  ++block.loads_in_flight;
  block.latest_load = thread.actor;
  grid_of(thread).events.push_back({thread.actor, [box, &block, barrier] { land_load(box, block, barrier); }});
}

void tma_load(Site site, SharedAddress target, const TensorMap& map, SharedAddress barrier, BoxOrigin origin,
              int ranks) {
  Thread& thread = enter_hopper(ranks == kOwnBlock ? "tma_load" : "tma_load_multicast", site);
  const Box box = box_of(thread, map, origin, target);
  check_lines(thread, box, Touch::read);
  if (ranks == 0) fault("names no block");
  if (ranks == kOwnBlock) start_load(thread, box, *thread.block, barrier);
  for (int rank = 0; ranks > 0 && rank < 16; ++rank) {
    if ((ranks >> rank & 1) != 0) start_load(thread, box, reach_block(thread, rank), barrier);
  }
  maybe_yield(thread);
}

void tma_prefetch(Site site, const TensorMap& map, BoxOrigin origin) {
  box_of(enter_hopper("tma_prefetch", site), map, origin, kSharedBase);
}

/// All ones are a NaN in every floating-point type.
void leave_undefined(Site site, SharedAddress first, int bytes) {
  const Thread& thread = enter_hopper("leave_undefined", site);
  SharedMemory& shared = thread.block->shared;
  const SharedMemory::Tag tag = shared.tag(thread.actor);
  for (u32 at = 0; at < static_cast<u32>(bytes); at += kChunkBytes) {
    shared.begin_write(first + at, tag);
    std::memset(shared.end_write(first + at, true), 0xff, kChunkBytes);
  }
}

void tma_store(Site site, const TensorMap& map, SharedAddress source, BoxOrigin origin) {
  Thread& thread = enter_hopper("tma_store", site);
  const Box box = box_of(thread, map, origin, source);
  if (origin.x < 0 || origin.y < 0 || origin.z < 0) fault("has a negative coordinate, which only a load may have");
  check_lines(thread, box, Touch::write);
  for (u32 index = 0; index < box.lines(); ++index) {
    const Box::Line line = box.line(index);
    if (line.global != nullptr && line.end % kChunkBytes != 0) {
      fault("is clipped inside a 16-byte word, all of which the hardware writes");
    }
  }
  SharedMemory& shared = thread.block->shared;
  const SharedMemory::Tag tag = shared.tag(thread.actor);
  for_each_inner_chunk(box, [&](const Box::Line& line, u32 at, u32 bytes) {
    if (thread.block->watch) watch_async_read(thread, box.chunk(line.offset + at));
    shared.begin_read(box.chunk(line.offset + at), bytes, tag);
  });
  thread.stores.push_back({box, site, thread.store_groups});
}

/// A store reads as late as it can, in the wait that covers it, and writes at some later time.
void finish_reading(Thread& thread, const Box& box) {
  SharedMemory& shared = thread.block->shared;
  std::vector<std::byte> data(box.bytes());
  for_each_inner_chunk(box, [&](const Box::Line& line, u32 at, u32 bytes) {
    const SharedAddress chunk = box.chunk(line.offset + at);
    copy_chunk(&data[line.offset + at], shared.peek(chunk, kChunkBytes), bytes);
    if (thread.block->watch) watch_async_read(thread, chunk);
    shared.end_read(chunk);
  });
  auto write = [box, data = std::move(data)] {
    for (u32 index = 0; index < box.lines(); ++index) {
      const Box::Line line = box.line(index);
      if (line.global != nullptr) std::memcpy(line.global, &data[line.offset + line.begin], line.end - line.begin);
    }
  };
  grid_of(thread).events.push_back({thread.actor, std::move(write)});
}

void wait_for_tma_reads(Site site, int pending) {
  Thread& thread = enter_hopper("wait_for_tma_reads", site);
  maybe_yield(thread);
  auto store = thread.stores.begin();
  for (; store != thread.stores.end() && store->group < thread.store_groups - pending; ++store) {
    finish_reading(thread, store->box);
  }
  thread.stores.erase(thread.stores.begin(), store);
}

void fence_async_proxy(Site site) {
  const Thread& thread = enter_hopper("fence_async_proxy", site);
  thread.block->shared.fence_async_proxy(thread.actor.thread);
}

}  // namespace

void check_tma_at_exit(const Thread& thread) {
  if (thread.stores.empty()) return;
  fault("lets the block end while the tma_store at {} is still reading its shared memory",
        line_of(thread, thread.stores.front().site));
}

void install_tma_instructions(Hardware& hardware) {
  hardware.tma_load = tma_load;
  hardware.tma_prefetch = tma_prefetch;
  hardware.leave_undefined = leave_undefined;
  hardware.tma_store = tma_store;
  hardware.commit_tma_stores = [] { ++running_thread->store_groups; };
  hardware.wait_for_tma_reads = wait_for_tma_reads;
  hardware.fence_async_proxy = fence_async_proxy;
}

}  // namespace raddle::detail::sim
