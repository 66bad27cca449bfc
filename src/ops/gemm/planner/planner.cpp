
#include <fmt/format.h>

#include <algorithm>

#include "kernels/clear/host.hpp"
#include "kernels/gemm/names.hpp"
#include "kernels/gemm_reduce/host.hpp"
#include "kernels/gemm_sm90/host.hpp"
#include "src/core/refuse.hpp"
#include "src/ops/gemm/planner/full_precision.hpp"
#include "src/ops/gemm/planner/planner.hpp"

namespace raddle::detail {
namespace {

/// The problem as it is, and transposed. Packed weights need the transpose, groups of rows mostly do, and a list never
/// has it.
class Orientations {
 public:
  explicit Orientations(const Problem& problem) {
    Gemm given = normalise(problem, false);
    if (!problem.packed && (!given.kernel.tokens_along_m() || can_have_tokens_along_m(given.kernel)))
      products_.push_back(std::move(given));
    if (problem.grouped() != Grouped::pointer_array) products_.push_back(normalise(problem, true));
    add_full_precision_forms(problem, products_);
  }

  [[nodiscard]] const Gemm& of(const KernelConfig& kernel) const {
    return *std::ranges::find_if(products_, [&](const Gemm& gemm) {
      return gemm.kernel.swap_ab == kernel.swap_ab && form_of(gemm.kernel) == form_of(kernel);
    });
  }
  [[nodiscard]] const std::vector<Gemm>& all() const { return products_; }

  /// Only for listing kernels.
  [[nodiscard]] Orientations with_k(std::int64_t k) const {
    Orientations result = *this;
    for (Gemm& gemm : result.products_) gemm.a.matrix.columns = gemm.b.matrix.columns = k;
    return result;
  }

  /// What `list` gives for each, unless they are grouped.
  [[nodiscard]] std::vector<KernelConfig> kernels(decltype(all_kernels)& list, const Gpu& gpu) const {
    if (is_fp8(products_.front().kernel.input) && gpu.arch != 90) {
      refuse<Error::Kind::no_kernel>("`A` is {} and the GPU is sm_{}, but fp8 products need sm_90",
                                     name_of(products_.front().kernel.input), gpu.arch);
    }
    std::vector<KernelConfig> found;
    for (const Gemm& gemm : products_) {
      const auto more = gemm.packed   ? decoding_kernels(gemm, gpu)
                        : gemm.groups ? grouped_kernels(gemm, gpu)
                                      : list(gemm, gpu);
      found.insert(found.end(), more.begin(), more.end());
    }
    return found;
  }

 private:
  std::vector<Gemm> products_;
};

template <class T>
void add_once(std::vector<T>& list, const T& item) {
  if (std::find(list.begin(), list.end(), item) == list.end()) list.push_back(item);
}

std::vector<KernelConfig> matching_kernels(const Orientations& products, const Gpu& gpu, const std::string& pattern) {
  std::vector<KernelConfig> kernels = products.kernels(all_kernels, gpu);
  const std::string example = kernel_name(kernels.front());
  const char* rule = nullptr;
  for (const Gemm& gemm : products.all()) {
    const std::optional<KernelConfig> spelled = spelled_kernel(pattern, gemm, gpu);
    if (!spelled) continue;
    const char* const broken = broken_rule(*spelled, gemm, gpu);
    if (broken == nullptr) add_once(kernels, *spelled);
    if (broken != nullptr && matches(pattern, kernel_name(*spelled))) rule = broken;
  }
  std::erase_if(kernels, [&](const KernelConfig& kernel) { return !matches(pattern, kernel_name(kernel)); });
  if (!kernels.empty()) return kernels;
  if (rule != nullptr) refuse<Error::Kind::no_kernel>("the kernel '{}' cannot be built: {}", pattern, rule);
  refuse<Error::Kind::no_kernel>("no kernel for these types and orders on sm_{} matches '{}'; one that fits is {}",
                                 gpu.arch, pattern, example);
}

std::vector<KernelConfig> eligible_kernels(const Orientations& products, const Gpu& gpu,
                                           const Preferences& preferences) {
  return preferences.kernel.empty() ? products.kernels(standard_kernels, gpu)
                                    : matching_kernels(products, gpu, preferences.kernel);
}

bool multiplies_nothing(const Problem& problem) {
  return problem.grouped() == Grouped::pointer_array ? problem.groups.value().count == 0 : problem.d.empty();
}

[[noreturn]] void refuse_schedule(const Problem& problem, const Preferences& preferences, const char* rule) {
  const Schedule& forced = preferences.schedule;
  if (rule == nullptr) {
    rule = preferences.batch_invariant ? "batch_invariant allows only whole tiles" : "that mode has no slices";
  }
  std::string asked;
  const auto add = [&](const std::string& setting) { asked += (asked.empty() ? " with " : " and ") + setting; };
  if (forced.split != Split::automatic) add(fmt::format("split {}", name_of(forced.split)));
  if (forced.slices != 0) add(fmt::format("{} slices", forced.slices));
  if (preferences.sm_limit != 0) add(fmt::format("sm_limit {}", preferences.sm_limit));
  refuse<Error::Kind::no_kernel>(
      "no kernel{} runs {}x{}x{}{}: {}",
      preferences.kernel.empty() ? "" : fmt::format(" that matches '{}'", preferences.kernel), problem.m(), problem.n(),
      problem.k(), asked, rule);
}

std::vector<Schedule> schedules_to_try(const KernelConfig& kernel, const Grid& grid, const Preferences& preferences,
                                       const Gpu& gpu) {
  constexpr int kGroupedRaster = 8;
  const auto& [split, slices, raster, group] = preferences.schedule;
  if (kernel.grouped == Grouped::none) {
    return splits_to_try(grid, with_best_raster(kernel, grid, preferences.schedule, gpu), preferences.batch_invariant);
  }
  return {{std::max(split, Split::none), std::max(slices, 1), raster, group > 0 ? group : kGroupedRaster}};
}

std::vector<Candidate> rank(const Problem& problem, const Gpu& gpu, const Preferences& preferences) {
  const Orientations products(problem);
  std::vector<Candidate> found;
  // A larger cluster needs free SMs side by side, which work on other streams could deny it for any length of time.
  const bool asked =
      !preferences.kernel.empty() || (preferences.schedule.split == Split::cluster && preferences.schedule.slices > 2);
  const int largest_cluster = asked ? kMaxClusterSize : 2;
  const char* refusal = nullptr;
  const char* whole_tiles_refusal = nullptr;  // it says the least
  for (const KernelConfig& kernel : eligible_kernels(products, gpu, preferences)) {
    const Gemm& gemm = products.of(kernel);
    const Grid grid = grid_of(gemm, kernel, gpu, preferences.sm_limit);
    for (const Schedule& schedule : schedules_to_try(kernel, grid, preferences, gpu)) {
      // These splits follow the tiles' borders, which another storage of D would move.
      const bool streams = schedule.split == Split::stream_k || schedule.split == Split::hybrid;
      if (streams && !problem.groups && kernel.dynamic_n() && is_fp8(kernel.input) && preferences.kernel.empty())
        continue;
      const Grid cut = fitted(grid, kernel, schedule);
      LaunchSchedule scheduled = schedule_tiles(cut, kernel, schedule, gpu);
      if (scheduled.refusal == nullptr)
        scheduled.refusal = broken_precision_rule(gemm, kernel, cut, scheduled, preferences);
      if (scheduled.cluster_size > largest_cluster) continue;
      if (scheduled.refusal == nullptr) {
        found.push_back(
            {kernel, schedule, estimate(gemm, kernel, cut, schedule, scheduled, gpu, rates_for(gemm, kernel))});
      }
      const char*& first = kernel.whole_tiles ? whole_tiles_refusal : refusal;
      if (first == nullptr) first = scheduled.refusal;
    }
  }
  if (found.empty()) refuse_schedule(problem, preferences, refusal != nullptr ? refusal : whole_tiles_refusal);
  std::stable_sort(found.begin(), found.end(), [](const Candidate& a, const Candidate& b) {
    return a.estimate.microseconds < b.estimate.microseconds;
  });
  return found;
}

/// How K is split decides the bits of a result. For fp8, storage must not: so the choice is made for plain storage.
std::vector<Candidate> rank_fp8(const Problem& problem, const Gpu& gpu, const Preferences& preferences) {
  // A kernel's name tells how D is stored.
  std::vector<Candidate> found = rank(with_plain_storage(problem, preferences.kernel.empty()), gpu, preferences);
  const Orientations products(problem);
  const double repacks = repack_microseconds(products.all().front(), gpu);
  for (Candidate& candidate : found) {
    candidate.kernel = with_epilogue(candidate.kernel, products.of(candidate.kernel).kernel.epilogue);
    candidate.estimate.microseconds += repacks;
  }
  std::erase_if(found, [&](const Candidate& candidate) {
    return broken_rule(candidate.kernel, products.of(candidate.kernel), gpu) != nullptr;
  });
  if (found.empty()) refuse_schedule(problem, preferences, "no tile fits this D");
  return found;
}

}  // namespace

std::vector<Candidate> candidates(const Problem& problem, const Gpu& gpu, const Preferences& preferences) {
  if (multiplies_nothing(problem)) return {};
  const bool fp8_dense = is_fp8(problem.a.dtype) && !problem.groups;
  return fp8_dense ? rank_fp8(problem, gpu, preferences) : rank(problem, gpu, preferences);
}

Assembly assemble(const Problem& problem, const Gpu& gpu, const Preferences& preferences) {
  if (multiplies_nothing(problem)) return {problem, preferences, &gpu};
  const Candidate choice = candidates(problem, gpu, preferences).front();
  const KernelConfig& kernel = choice.kernel;
  Gemm gemm = normalise(problem, kernel.swap_ab, form_of(kernel));
  gemm.kernel = kernel;
  const Grid grid = fitted(grid_of(gemm, kernel, gpu, preferences.sm_limit), kernel, choice.schedule);
  const LaunchSchedule scheduled = schedule_tiles(grid, kernel, choice.schedule, gpu);
  const LaunchShape launch =
      launch_shape(resources_of(kernel), std::int64_t{scheduled.tiles.clusters} * grid.cluster_ctas,
                   scheduled.cluster_size, gpu, preferences.sm_limit);
  Assembly assembly{problem, preferences, &gpu, choice,
                    GemmLaunch{gemm, launch, scheduled.tiles, scheduled.counter_bytes, scheduled.partial_bytes,
                               hints_for(gemm, kernel, grid, scheduled, gpu)}};
  verify(assembly);
  return assembly;
}

std::vector<const Kernel*> kernels_for_any_m(const Problem& problem, const Gpu& gpu, const Preferences& preferences) {
  const Orientations products(problem);
  const bool fp8_dense = is_fp8(problem.a.dtype) && !problem.groups;  // see rank_fp8
  const Orientations ranked(fp8_dense ? with_plain_storage(problem, preferences.kernel.empty()) : problem);
  std::vector<KernelConfig> configs;
  // A short K has kernels of its own. In a weight gradient K is the tokens, and only in fp8 is its A row-major.
  const bool k_may_vary = preferences.kernel.empty() && (is_fp8(problem.a.dtype) || problem.a.column_stride != 1);
  for (const Orientations& listed :
       k_may_vary ? std::vector{ranked.with_k(kMaxExtent), ranked.with_k(1)} : std::vector{ranked}) {
    for (KernelConfig config : eligible_kernels(listed, gpu, preferences)) {
      if (fp8_dense) config = with_epilogue(config, products.of(config).kernel.epilogue);
      if (broken_rule(config, products.of(config), gpu) == nullptr) add_once(configs, config);
    }
  }
  std::vector<const Kernel*> kernels;
  for (const KernelConfig& config : configs) add_once(kernels, &kernel_of(config));
  if (problem.groups) {
    kernels.push_back(&table_kernel(gpu));
  } else if (!preferences.batch_invariant && !problem.is_fused()) {
    for (const KernelConfig& config : configs) add_once(kernels, &reduce_kernel(config));
  }
  if (problem.fp8.amax) kernels.push_back(&clear_kernel(gpu));
  for (const KernelConfig& config : configs) {
    for (const Repack& repack : products.of(config).repacks) add_once(kernels, &repack_kernel(repack.config, gpu));
  }
  return kernels;
}

std::vector<KernelConfig> known_kernels(const Problem& problem, const Gpu& gpu) {
  return Orientations(problem).kernels(all_kernels, gpu);
}

}  // namespace raddle::detail
