// The page that `bench --report` writes. It has no scripts, and loads nothing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/commands/bench_rows.hpp"

namespace raddle::detail::cli {

struct BenchSetting {
  std::string suite;
  std::vector<std::string> notes;   // sentences on the device, the baseline and tuning
  std::optional<double> bandwidth;  // of a GPU's DRAM, in bytes a second
};

std::string bench_page(const std::vector<BenchRow>& rows, const BenchSetting& setting);

}  // namespace raddle::detail::cli
