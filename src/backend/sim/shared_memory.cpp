#include "src/backend/sim/shared_memory.hpp"

#include <algorithm>

namespace raddle::detail::sim {

void SharedMemory::reset(int bytes, int threads) {
  size_ = static_cast<u32>(bytes);
  std::fill_n(bytes_, size_, std::byte{0xff});  // a NaN of every type
  cells_.assign(ceil_div(size_, kChunkBytes), Cell{});
  instructions_.assign(1, Actor{});
  latest_ = 0;
  clock_ = 1;
  fences_.assign(static_cast<std::size_t>(threads), 0);
}

u16 SharedMemory::find_instruction(const Actor& actor) {
  u16 index = 0;
  while (index < instructions_.size() && !is_instruction(index, actor)) ++index;
  if (index == instructions_.size()) instructions_.push_back(actor);
  return index;
}

std::string SharedMemory::describe_latest(SharedAddress address) {
  const Tag latest = cell_at(address).latest;
  Actor actor = instructions_[latest.instruction];
  actor.thread = latest.thread;
  return describe(actor);
}

void SharedMemory::check_fence(SharedAddress address, Tag reader) {
  const Cell& cell = cell_at(address);
  // The fence may stand on either side of the barrier between the two threads.
  if (fences_[cell.latest.thread] > cell.stamp || fences_[reader.thread] > cell.stamp) return;
  fault("reads byte {} of shared memory with no fence_async_proxy() after the write by {}", address - kSharedBase,
        describe_latest(address));
}

void SharedMemory::report_misplaced(SharedAddress address, u32 bytes) const {
  const auto offset = static_cast<int>(address - kSharedBase);
  if (address % bytes != 0) fault("is misaligned: it touches {} bytes at byte {} of shared memory", bytes, offset);
  fault("touches {} bytes at byte {}, outside shared memory, which has {} bytes", bytes, offset, size_);
}

void SharedMemory::report_unreadable(SharedAddress address, u32 bytes) {
  if (cell_at(address).stamp == kIncoming) {
    fault("reads byte {} of shared memory while the copy into it is still in flight: {}", address - kSharedBase,
          describe_latest(address));
  }
  fault("reads {} bytes at byte {} of shared memory that nothing wrote", bytes, address - kSharedBase);
}

void SharedMemory::report_unwritable(SharedAddress address) {
  fault("overwrites byte {} of shared memory while it is being {} by {}", address - kSharedBase,
        cell_at(address).stamp == kIncoming ? "written" : "read", describe_latest(address));
}

}  // namespace raddle::detail::sim
