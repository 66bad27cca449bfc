#include "src/backend/sim/counters.hpp"

#include <algorithm>
#include <utility>

#include "src/backend/sim/machine.hpp"

namespace raddle::detail::sim {
namespace {

constexpr u32 kBanks = 32;
constexpr u32 kBankBytes = 4;

/// The units of memory that some of a request's lanes touch, each once and in order.
std::vector<u64> units_of(const Request& request, u32 lanes, u32 unit_bytes) {
  std::vector<u64> units;
  for_each_lane(request.lanes & lanes, [&](u32 lane) {
    const u64 first = request.addresses[lane];
    const u64 last = first + request.instruction.bytes - 1;
    for (u64 unit = first / unit_bytes; unit <= last / unit_bytes; ++unit) units.push_back(unit);
  });
  std::ranges::sort(units);
  units.erase(std::unique(units.begin(), units.end()), units.end());
  return units;
}

/// Whether each lane reads what the lane `distance` away does.
bool reads_in_pairs(const Request& request, u32 distance) {
  bool paired = !request.instruction.writes;
  for_each_lane(request.lanes, [&](u32 lane) {
    const u32 other = lane ^ distance;
    paired = paired && ((request.lanes >> other & 1) == 0 || request.addresses[lane] == request.addresses[other]);
  });
  return paired;
}

/// Shared memory moves 128 bytes at a time, so it serves wide accesses by half or quarter warps.
u32 lanes_served_together(const Request& request) {
  const u32 lanes = kBanks * kBankBytes / request.instruction.bytes;
  return min<u32>(kWarpSize, reads_in_pairs(request, 1) || reads_in_pairs(request, 2) ? 2 * lanes : lanes);
}

}  // namespace

void WarpRequests::add(MemoryInstruction instruction, u32 lane, u64 address) {
  Progress& progress = instructions_[instruction];
  const u32 number = progress.accesses[lane]++;
  if (number == progress.requests.size()) {
    progress.requests.push_back(requests_.size());
    requests_.push_back({instruction});
  }
  Request& request = requests_[progress.requests[number]];
  request.lanes |= 1U << lane;
  request.addresses[lane] = address;
}

std::vector<Request> WarpRequests::take() {
  instructions_.clear();
  return std::exchange(requests_, {});
}

void Counters::add(int block, WarpRequests& requests) {
  for (const Request& request : requests.take()) {
    if (request.instruction.space == Space::shared) {
      add_shared(request);
    } else {
      add_sectors(block, request.instruction, units_of(request, kAllLanes, kSectorBytes));
    }
  }
}

void Counters::add_bulk(int block, MemoryInstruction instruction, u64 address) {
  add_sectors(block, instruction, units_of({instruction, 1, {address}}, 1, kSectorBytes));
}

/// Each bank gives one word in a wavefront.
void Counters::add_shared(const Request& request) {
  Totals& totals = totals_[request.instruction.origin];
  const u32 together = lanes_served_together(request);
  for (u32 first = 0; first < kWarpSize; first += together) {
    std::array<int, kBanks> words{};
    for (const u64 word : units_of(request, kAllLanes >> (kWarpSize - together) << first, kBankBytes)) {
      ++words[word % kBanks];
    }
    const int wavefronts = std::ranges::max(words);
    totals.wavefronts += wavefronts;
    totals.bank_conflicts += max(wavefronts - 1, 0);
  }
}

void Counters::add_sectors(int block, MemoryInstruction instruction, const std::vector<u64>& sectors) {
  Totals& totals = totals_[instruction.origin];
  ++totals.requests;
  totals.sectors += std::ssize(sectors);
  std::vector<LineAccess>& trace = traces_[block];
  for (const u64 sector : sectors) append(trace, sector, instruction.writes);
}

}  // namespace raddle::detail::sim
