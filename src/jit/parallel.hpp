// Spreads compilations over the cores.
#pragma once

#include <cstddef>
#include <functional>

namespace raddle::detail {

/// The cores that this process may run on, within its container's quota.
std::size_t usable_cores();

/// Calls `job` with 0 to count - 1, on as many threads as there are cores for this process, the caller's among them.
/// After a job throws no other starts, and the first exception is rethrown when the running ones have ended.
void run_in_parallel(std::size_t count, const std::function<void(std::size_t)>& job);

}  // namespace raddle::detail
