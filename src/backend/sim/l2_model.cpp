#include "src/backend/sim/l2_model.hpp"

#include <bit>
#include <list>
#include <span>
#include <unordered_map>

namespace raddle::detail::sim {
namespace {

class L2Cache {
 public:
  explicit L2Cache(std::int64_t bytes) : capacity_(bytes / kSectorBytes) {}

  /// Returns how many sectors come from DRAM.
  int access(LineAccess access) {
    const auto [place, is_new] = places_.try_emplace(access.line);
    if (is_new) {
      place->second = lines_.insert(lines_.begin(), {access.line, 0});
    } else {
      lines_.splice(lines_.begin(), lines_, place->second);
    }
    const u32 missing = access.sectors & ~lines_.front().sectors;
    lines_.front().sectors |= missing;
    sectors_ += std::popcount(missing);
    while (sectors_ > capacity_) {
      sectors_ -= std::popcount(lines_.back().sectors);
      places_.erase(lines_.back().number);
      lines_.pop_back();
    }
    return access.writes ? 0 : std::popcount(missing);
  }

 private:
  struct Line {
    u64 number;
    u32 sectors;
  };

  std::int64_t capacity_;  // in sectors
  std::int64_t sectors_ = 0;
  std::list<Line> lines_;  // the most recently used first
  std::unordered_map<u64, std::list<Line>::iterator> places_;
};

}  // namespace

void append(std::vector<LineAccess>& trace, u64 sector, bool writes) {
  const u64 line = sector / kSectorsPerLine;
  if (trace.empty() || trace.back().line != line || trace.back().writes != writes) {
    trace.push_back({line, 0, writes});
  }
  trace.back().sectors |= 1U << sector % kSectorsPerLine;
}

std::int64_t dram_read_bytes(const Traces& traces, int resident_blocks, std::int64_t l2_bytes) {
  L2Cache cache(l2_bytes);
  std::int64_t sectors = 0;
  std::vector<std::span<const LineAccess>> running;
  for (auto next = traces.begin(); next != traces.end() || !running.empty();) {
    while (next != traces.end() && std::ssize(running) < resident_blocks) running.emplace_back(next++->second);
    for (std::span<const LineAccess>& rest : running) {
      // Only reads take time. Where a block's writes fall among them depends on the seed.
      for (bool has_read = false; !has_read && !rest.empty(); rest = rest.subspan(1)) {
        sectors += cache.access(rest.front());
        has_read = !rest.front().writes;
      }
    }
    std::erase_if(running, [](std::span<const LineAccess> rest) { return rest.empty(); });
  }
  return sectors * kSectorBytes;
}

}  // namespace raddle::detail::sim
