#include "src/backend/sim/user_launch.hpp"

#include "src/backend/sim/backend.hpp"
#include "src/backend/sim/kernel.hpp"
#include "src/backend/sim/watch.hpp"
#include "src/core/refuse.hpp"

namespace raddle::detail::sim {
namespace {

constexpr u32 kMostStaticBytes = 48 << 10;

Index3 index_of(Dim3 size) { return {static_cast<u32>(size.x), static_cast<u32>(size.y), static_cast<u32>(size.z)}; }

LaunchShape shape_of(const UserLibrary& library, const UserLaunch& launch) {
  const auto& [grid, block, cluster, dynamic_bytes] = launch.shape;
  const std::int64_t blocks = std::int64_t{grid.x} * grid.y * grid.z;
  if (blocks > INT32_MAX) refuse("the grid has {} blocks, but the simulator runs at most 2^31 - 1", blocks);
  u32 static_bytes = 0;
  for (const SharedVariable& variable : library.variables()) static_bytes += variable.is_guard ? 0 : variable.bytes;
  if (static_bytes > kMostStaticBytes) {
    refuse("the kernel has {} bytes of static shared memory, but may have at most {}; make the rest dynamic",
           static_bytes, kMostStaticBytes);
  }
  const std::int64_t bytes = std::int64_t{dynamic_bytes} + library.dynamic_offset();
  if (bytes > launch.gpu.shared_bytes_per_block) {
    refuse("the block needs {} bytes of shared memory, but may have at most {}", bytes,
           launch.gpu.shared_bytes_per_block);
  }
  return {static_cast<int>(blocks), cluster, block.x * block.y * block.z, static_cast<int>(bytes)};
}

std::vector<LineCounts> by_line(const UserLibrary& library, const Watch& watch) {
  std::vector<Site> sites;
  for (const Actor& origin : watch.origins.list()) sites.push_back(origin.site);
  const std::vector<SourceLine> lines = library.lines_of(sites);
  std::map<SourceLine, LineCounts> sums;
  for (const auto& [origin, totals] : watch.counters->by_origin()) {
    const SourceLine& place = lines.at(origin);
    LineCounts& sum = sums.try_emplace(place, LineCounts{place.file, place.line}).first->second;
    sum.shared_wavefronts += totals.wavefronts;
    sum.bank_conflicts += totals.bank_conflicts;
    sum.global_requests += totals.requests;
    sum.global_sectors += totals.sectors;
  }
  std::vector<LineCounts> counts;
  counts.reserve(sums.size());
  for (const auto& [place, sum] : sums) counts.push_back(sum);
  return counts;
}

}  // namespace

KernelCounts run(std::string_view name, const UserLibrary& library, const UserLaunch& launch) {
  static_assert(kParameterBytes == sizeof(TensorMap));
  const LaunchShape shape = shape_of(library, launch);
  const std::size_t bytes = launch.parameters.size() * kParameterBytes;
  Counters counters;
  Watch watch{{index_of(launch.shape.grid), index_of(launch.shape.block), library},
              launch.counting ? &counters : nullptr};
  run_kernel(name, {library.entry().hardware, library.entry().run, bytes, shape.threads, 1},
             {&launch.gpu, shape, launch.parameters.data(), bytes, launch.memory, take_seed(), &watch});
  if (!launch.counting) return {};
  return {by_line(library, watch),
          dram_read_bytes(counters.traces(), launch.counting->resident_blocks, launch.counting->l2_bytes)};
}

}  // namespace raddle::detail::sim
