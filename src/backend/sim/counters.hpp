// Bank conflicts and sectors, counted for each request: the accesses that a warp's lanes make at one instruction.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "kernels/lib/base.cuh"
#include "src/backend/sim/l2_model.hpp"

namespace raddle::detail::sim {

enum class Space : u8 { shared, global };

struct MemoryInstruction {
  u32 origin;
  Space space;
  bool writes;
  u32 bytes;  // of each lane

  friend auto operator<=>(const MemoryInstruction&, const MemoryInstruction&) = default;
};

struct Request {
  MemoryInstruction instruction;
  u32 lanes = 0;
  std::array<u64, kWarpSize> addresses{};
};

/// A warp's requests since its lanes last met. The lanes run one after another here, so each lane's n-th access at an
/// instruction joins the n-th request of that instruction.
class WarpRequests {
 public:
  void add(MemoryInstruction instruction, u32 lane, u64 address);
  std::vector<Request> take();

 private:
  struct Progress {
    std::array<u32, kWarpSize> accesses{};
    std::vector<std::size_t> requests;
  };

  std::map<MemoryInstruction, Progress> instructions_;
  std::vector<Request> requests_;
};

class Counters {
 public:
  struct Totals {
    std::int64_t wavefronts = 0;
    std::int64_t bank_conflicts = 0;
    std::int64_t requests = 0;
    std::int64_t sectors = 0;
  };

  void add(int block, WarpRequests& requests);
  /// One row of a TMA box.
  void add_bulk(int block, MemoryInstruction instruction, u64 address);

  [[nodiscard]] const std::map<u32, Totals>& by_origin() const { return totals_; }
  [[nodiscard]] const Traces& traces() const { return traces_; }

 private:
  void add_shared(const Request& request);
  void add_sectors(int block, MemoryInstruction instruction, const std::vector<u64>& sectors);

  std::map<u32, Totals> totals_;
  Traces traces_;
};

}  // namespace raddle::detail::sim
