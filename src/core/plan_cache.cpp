#include "src/core/plan_cache.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "raddle/error.hpp"

namespace raddle::detail {
namespace {

struct Entry {
  std::any call;
  Preferences preferences;
  std::shared_ptr<const Plan> plan;
  std::uint64_t last_use = 0;

  [[nodiscard]] bool matches(const PlanKey& key, const Gpu* gpu, const Options& options) const {
    const auto& [sm_limit, batch_invariant, kernel, schedule] = preferences;  // a new field fails to compile here
    return plan->gpu == gpu && key.equals(call) && sm_limit == options.sm_limit &&
           batch_invariant == options.batch_invariant && kernel == options.kernel && schedule == options.schedule;
  }
};

struct PlanCache {
  std::mutex mutex;
  std::unordered_multimap<std::size_t, Entry> entries;
  std::uint64_t uses = 0;
};

}  // namespace

std::shared_ptr<const Plan> find_or_lower(const PlanKey& key, const Gpu* gpu, const Options& options,
                                          const Arguments* arguments) {
  static auto& cache = *new PlanCache;  // never destroyed: other threads may still call during exit
  const Schedule& schedule = options.schedule;
  const std::size_t pattern = options.kernel.empty() ? 0 : std::hash<std::string>{}(options.kernel);
  const std::size_t hash =
      key.hash().add(pattern, options.sm_limit, schedule.split, schedule.slices, schedule.raster_group).value();
  const auto find = [&]() -> std::shared_ptr<const Plan> {
    for (auto [slot, end] = cache.entries.equal_range(hash); slot != end; ++slot) {
      if (!slot->second.matches(key, gpu, options)) continue;
      slot->second.last_use = ++cache.uses;
      return slot->second.plan;
    }
    return nullptr;
  };
  std::unique_lock lock(cache.mutex);
  if (auto hit = find()) return hit;

  lock.unlock();  // hits go on while this thread plans
  PlanBuilder builder(gpu, preferences_of(options));
  try {
    key.lower_to(builder);
  } catch (const Error&) {
    if (arguments != nullptr) check_addresses(builder.operands(), *arguments, Purpose::run);
    throw;
  }
  auto plan = std::make_shared<const Plan>(builder.finish());
  lock.lock();
  if (auto hit = find()) return hit;
  if (cache.entries.size() == kPlanCacheCapacity) {
    cache.entries.erase(
        std::ranges::min_element(cache.entries, {}, [](const auto& slot) { return slot.second.last_use; }));
  }
  cache.entries.emplace(hash, Entry{key.copy(), preferences_of(options), plan, ++cache.uses});
  return plan;
}

}  // namespace raddle::detail
