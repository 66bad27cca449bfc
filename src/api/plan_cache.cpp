#include "src/api/plan_cache.hpp"

#include <list>
#include <mutex>
#include <unordered_map>

#include "src/plan/tuning.hpp"
#include "src/plan/validate.hpp"

namespace raddle::detail {
namespace {

/// Refers to the caller's own objects, so that a look-up copies no string.
struct Key {
  const Problem& problem;
  const Gpu& gpu;
  const Options& options;

  /// Of the fields that take many values; `matches` tells the rest apart.
  [[nodiscard]] std::size_t hash() const {
    std::size_t state = options.kernel.empty() ? 0 : std::hash<std::string>{}(options.kernel);
    const auto mix = [&](auto... values) {
      ((state = (state ^ static_cast<std::size_t>(values)) * 0x9e3779b97f4a7c15U), ...);
      state ^= state >> 32;
    };
    for (const Matrix* matrix : {&problem.a, &problem.b, &problem.d}) {
      mix(matrix->dtype, matrix->rows, matrix->columns, matrix->row_stride, matrix->column_stride,
          matrix->batch_stride);
    }
    const Schedule& schedule = options.schedule;
    mix(problem.batch(), problem.groups ? problem.groups->count : 0, options.sm_limit, schedule.split, schedule.slices,
        schedule.raster_group);
    return state;
  }
};

struct Entry {
  std::size_t hash;
  const Gpu* gpu;
  Preferences preferences;  // as asked for
  std::shared_ptr<const StepList> steps;

  [[nodiscard]] bool matches(const Key& key) const {
    const auto& [sm_limit, batch_invariant, kernel, schedule] = preferences;  // a new field fails to compile here
    return gpu == &key.gpu && steps->problem == key.problem && sm_limit == key.options.sm_limit &&
           batch_invariant == key.options.batch_invariant && kernel == key.options.kernel &&
           schedule == key.options.schedule;
  }
};

class PlanCache {
 public:
  std::shared_ptr<const StepList> get(const Key& key) {
    const std::size_t hash = key.hash();
    std::unique_lock lock(mutex_);
    if (const Entry* hit = find(key, hash)) return hit->steps;

    lock.unlock();  // hits go on while this thread plans
    Entry entry{hash, &key.gpu, preferences_of(key.options), nullptr};
    entry.steps = std::make_shared<const StepList>(make_tuned_steps(key.problem, key.gpu, entry.preferences));
    lock.lock();
    if (const Entry* hit = find(key, hash)) return hit->steps;

    if (entries_.size() == kPlanCacheCapacity) evict();
    entries_.push_front(std::move(entry));
    index_.emplace(hash, entries_.begin());
    return entries_.front().steps;
  }

 private:
  const Entry* find(const Key& key, std::size_t hash) {
    for (auto [slot, end] = index_.equal_range(hash); slot != end; ++slot) {
      if (!slot->second->matches(key)) continue;
      entries_.splice(entries_.begin(), entries_, slot->second);
      return &entries_.front();
    }
    return nullptr;
  }

  void evict() {
    const auto oldest = std::prev(entries_.end());
    for (auto [slot, end] = index_.equal_range(oldest->hash); slot != end; ++slot) {
      if (slot->second != oldest) continue;
      index_.erase(slot);
      break;
    }
    entries_.erase(oldest);
  }

  std::mutex mutex_;
  std::list<Entry> entries_;  // most recently used first
  std::unordered_multimap<std::size_t, std::list<Entry>::iterator> index_;
};

}  // namespace

std::shared_ptr<const StepList> cached_steps(const Problem& problem, const Gpu& gpu, const Options& options) {
  static auto* const kCache = new PlanCache;  // never destroyed: other threads may still call during exit
  return kCache->get({problem, gpu, options});
}

}  // namespace raddle::detail
