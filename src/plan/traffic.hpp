// How many bytes a product moves, and the tile order that moves the fewest.
#pragma once

#include "src/plan/deal.hpp"

namespace raddle::detail {

inline double real(std::int64_t value) { return static_cast<double>(value); }

/// Bytes of A and B that go from DRAM to L2, with none of them there at the start. `schedule` names a raster.
double dram_read_bytes(const Product& product, const KernelConfig& kernel, const Grid& grid, const Schedule& schedule,
                       const Gpu& gpu);

/// Bytes of A and B that go from L2 to shared memory. A multicast counts once.
double l2_read_bytes(const Product& product, const Grid& grid);

/// `forced`, with what it leaves open of the raster set to read the least from DRAM.
Schedule with_best_raster(const Product& product, const KernelConfig& kernel, const Grid& grid, Schedule forced,
                          const Gpu& gpu);

}  // namespace raddle::detail
