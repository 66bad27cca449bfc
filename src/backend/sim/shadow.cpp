#include "src/backend/sim/shadow.hpp"

#include <bit>

namespace raddle::detail::sim {
namespace {

bool is_before(Stamp earlier, Stamp now, const Clock& known) {
  if (earlier.epoch == 0 || (earlier.block == now.block && earlier.thread == now.thread)) return true;
  return earlier.epoch <= known.of(earlier.block, earlier.thread);
}

bool conflict(Stamp one, Stamp other) {
  return (writes(one.how()) || writes(other.how())) && !(is_atomic(one.how()) && is_atomic(other.how()));
}

/// It is largest between blocks, and larger between warps than within one.
int separation(Stamp one, Stamp other) {
  return one.block != other.block ? 32 : 32 - std::countl_zero(u32{one.thread} ^ u32{other.thread});
}

}  // namespace

Stamp Shadow::Cell::record(Stamp now, const Clock& known) {
  Stamp* spare = nullptr;
  for (Stamp& other : others) {
    if (!is_before(other, now, known)) {
      if (conflict(other, now)) return other;
    } else if (spare == nullptr || other.epoch != 0) {
      spare = &other;
    }
  }
  const Stamp rival = conflict(write, now) && !is_before(write, now, known) ? write : Stamp{};
  if (now.how() == Touch::write) {
    *this = {now, {}};
  } else if (spare != nullptr) {
    // A read cannot stand in for the atomic write before it.
    if (spare->how() == Touch::atomic_write && now.how() != Touch::atomic_write) write = *spare;
    *spare = now;
  } else if (separation(others[0], now) > separation(others[0], others[1]) || now.how() == Touch::atomic_write) {
    others[1] = now;
  }
  return rival;
}

void Shadow::Page::refine(int finer) {
  std::vector<Cell> split(kPageBytes >> finer);
  for (std::size_t index = 0; index < split.size(); ++index) split[index] = cells[index >> (shift - finer)];
  *this = {finer, std::move(split)};
}

Shadow::Page& Shadow::page_of(u64 address) {
  const u64 number = address / kPageBytes;
  auto& [known_number, page] = recent_[(number * 0x9e3779b97f4a7c15U) >> 58];
  if (page == nullptr || known_number != number) {
    known_number = number;
    page = &pages_[number];
  }
  return *page;
}

Stamp Shadow::record(u64 address, u32 bytes, Stamp now, const Clock& known) {
  const int grain = std::countr_zero(address | bytes);
  Stamp repeat;
  for (const u64 end = address + bytes; address < end;) {
    Page& page = page_of(address);
    if (grain < page.shift) page.refine(grain);
    const Stamp rival = page.cells[address % kPageBytes >> page.shift].record(now, known);
    if (rival.epoch != 0) {
      if (!is_repeat(rival, now)) return rival;
      repeat = rival;
    }
    address += u64{1} << page.shift;
  }
  return repeat;
}

void Shadow::make_atomic(u64 address, u32 bytes, u32 origin) {
  for (const u64 end = address + bytes; address < end; ++address) {
    Page& page = page_of(address);
    for (Stamp& other : page.cells[address % kPageBytes >> page.shift].others) {
      if (other.origin == origin && other.how() == Touch::read) other.touch = static_cast<u32>(Touch::atomic_read);
    }
  }
}

}  // namespace raddle::detail::sim
