// A block's shared memory, and beside every 16 bytes a record of who wrote them and who is using them in the
// background.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "src/backend/sim/fault.hpp"

namespace raddle::detail::sim {

inline constexpr u32 kChunkBytes = 16;

/// Where the chunk at `address` lies under a swizzle of 32, 64 or 128 bytes; 0 is none.
constexpr SharedAddress swizzled(SharedAddress address, u32 width) {
  return width == 0 ? address : address ^ ((address >> 3) & (width - kChunkBytes));
}

/// Every function throws a Fault if the access breaks a rule.
class SharedMemory {
 public:
  /// An Actor, in little space.
  struct Tag {
    u16 instruction = 0;
    u16 thread = 0;
  };

  /// For a new block: garbage that nothing wrote.
  void reset(int bytes, int threads);

  Tag tag(const Actor& actor) {
    if (!is_instruction(latest_, actor)) latest_ = find_instruction(actor);
    return {latest_, static_cast<u16>(actor.thread)};
  }

  /// Ordinary accesses of up to 16 bytes.
  const std::byte* read(SharedAddress address, u32 bytes) {
    const Cell& cell = locate(address, bytes);
    if ((~u32{cell.written} & mask(address, bytes)) != 0) report_unreadable(address, bytes);
    return data(address);
  }
  std::byte* write(SharedAddress address, u32 bytes, Tag writer) {
    Cell& cell = locate(address, bytes);
    if (cell.readers != 0 || cell.stamp == kIncoming) report_unwritable(address);
    cell = {static_cast<u16>(cell.written | mask(address, bytes)), 0, writer, clock_};
    return data(address);
  }

  /// A chunk that a copy fills in the background. Nothing may touch it in between.
  void begin_write(SharedAddress address, Tag writer) {
    Cell& cell = locate(address, kChunkBytes);
    if (cell.readers != 0 || cell.stamp == kIncoming) report_unwritable(address);
    cell = {0, 0, writer, kIncoming};
  }
  std::byte* end_write(SharedAddress address, bool by_copy_engine) {
    Cell& cell = cell_at(address);
    cell.written = 0xffff;
    cell.stamp = by_copy_engine ? kFenced : clock_;
    return data(address);
  }

  /// A chunk whose first `bytes` TMA or the tensor cores read in the background. Nothing may write it in
  /// between.
  const std::byte* begin_read(SharedAddress address, u32 bytes, Tag reader) {
    Cell& cell = locate(address, kChunkBytes);
    if ((~u32{cell.written} & mask(address, bytes)) != 0) report_unreadable(address, bytes);
    if (cell.stamp != kFenced) check_fence(address, reader);
    cell = {cell.written, static_cast<u16>(cell.readers + 1), reader, kFenced};
    return data(address);
  }
  void end_read(SharedAddress address) { --cell_at(address).readers; }

  void fence_async_proxy(int thread) { fences_[static_cast<std::size_t>(thread)] = ++clock_; }

  /// The bytes as they are, whoever wrote them. Only the bounds and the alignment are checked.
  const std::byte* peek(SharedAddress address, u32 bytes) {
    locate(address, bytes);
    return data(address);
  }

  /// For a kernel that holds pointers. They are aligned as the addresses are.
  [[nodiscard]] std::byte* start() const { return bytes_; }
  /// Whether a pointer lies in this memory, or has strayed only a little from it.
  [[nodiscard]] bool is_near(const void* pointer) const {
    return reinterpret_cast<std::uintptr_t>(pointer) - reinterpret_cast<std::uintptr_t>(window_.get()) < kWindowBytes;
  }
  [[nodiscard]] SharedAddress address_of(const void* pointer) const {
    return kSharedBase + static_cast<u32>(static_cast<const std::byte*>(pointer) - bytes_);
  }

  /// Whether a read would find a byte that nothing has written or is about to.
  bool is_unwritten(SharedAddress address, u32 bytes) {
    const Cell& cell = locate(address, bytes);
    return cell.stamp != kIncoming && (~u32{cell.written} & mask(address, bytes)) != 0;
  }

 private:
  static constexpr std::size_t kMarginBytes = 256 << 10;  // more than any block has; only the middle is touched
  static constexpr std::size_t kWindowBytes = 3 * kMarginBytes;

  static std::byte* aligned_start(std::byte* window) {
    return window + kMarginBytes - reinterpret_cast<std::uintptr_t>(window) % kSharedBase;
  }

  static constexpr u32 kFenced = 0;
  static constexpr u32 kIncoming = ~0U;

  struct Cell {
    u16 written = 0;  // a bit for each byte
    u16 readers = 0;
    Tag latest;           // to write, or to start reading in the background
    u32 stamp = kFenced;  // or kIncoming, or the clock at an ordinary write
  };

  static u32 mask(SharedAddress address, u32 bytes) { return ((1U << bytes) - 1) << (address % kChunkBytes); }
  std::byte* data(SharedAddress address) { return bytes_ + (address - kSharedBase); }
  Cell& cell_at(SharedAddress address) { return cells_[(address - kSharedBase) / kChunkBytes]; }

  Cell& locate(SharedAddress address, u32 bytes) {
    if (u64{address - kSharedBase} + bytes > size_ || (address & (bytes - 1)) != 0) report_misplaced(address, bytes);
    return cell_at(address);
  }

  [[nodiscard]] bool is_instruction(u16 index, const Actor& actor) const {
    const Actor& known = instructions_[index];
    return known.site.line == actor.site.line && known.site.file == actor.site.file && known.block == actor.block &&
           known.instruction == actor.instruction;
  }
  u16 find_instruction(const Actor& actor);
  std::string describe_latest(SharedAddress address);
  void check_fence(SharedAddress address, Tag reader);
  [[noreturn]] void report_misplaced(SharedAddress address, u32 bytes) const;
  [[noreturn]] void report_unreadable(SharedAddress address, u32 bytes);
  [[noreturn]] void report_unwritable(SharedAddress address);

  u32 size_ = 0;
  std::unique_ptr<std::byte[]> window_ = std::make_unique_for_overwrite<std::byte[]>(kWindowBytes);
  std::byte* bytes_ = aligned_start(window_.get());
  std::vector<Cell> cells_;
  std::vector<Actor> instructions_;
  u16 latest_ = 0;
  u32 clock_ = 1;            // ticks at every proxy fence
  std::vector<u32> fences_;  // the clock at each thread's latest
};

}  // namespace raddle::detail::sim
