// A plan in words.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "src/joined.hpp"
#include "src/plan/names.hpp"
#include "src/plan/planner.hpp"

namespace raddle::detail {
namespace {

constexpr std::size_t kRunnersUp = 7;

std::string counted(std::int64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe(const Schedule& schedule) {
  const std::string slices = schedule.slices > 1 ? fmt::format(" x{}", schedule.slices) : "";
  return fmt::format("{}{}, {} by {}", schedule.split == Split::none ? "whole tiles" : name_of(schedule.split), slices,
                     name_of(schedule.raster), schedule.raster_group);
}

std::string describe(const Gpu& gpu) {
  std::string text = fmt::format("{} (sm_{}, {} SMs", gpu.name, gpu.arch, gpu.sms);
  if (gpu.clusters[2] > 0) {
    text += fmt::format("; clusters of 2 to 8 at once: {}", joined(std::span(gpu.clusters).subspan(2), " "));
  }
  return text + ")";
}

std::string why_repacked(const Step& step) {
  const Matrix& source = step.a.value().matrix;
  if (step.kernel.grouped != Grouped::none) return "each group's part of K must be padded to whole steps";
  if (source.column_stride != 1 && source.columns > 1) return "neither of its strides is 1";
  if (step.kernel.swap_ab) return "the kernel reads it only in the other order";
  if (!source.base_aligned) return "its address is not a multiple of 16 bytes";
  return fmt::format(
      "TMA and cp.async need distinct lines a multiple of 16 bytes apart, and its are {} bytes apart{}",
      source.row_stride * size_of(source.dtype),
      source.batch > 1 ? fmt::format(" ({} between matrices)", source.batch_stride * size_of(source.dtype)) : "");
}

std::string describe_work(const Step& step) {
  const KernelConfig& kernel = step.kernel;
  const TileSchedule& tiles = step.schedule;
  const int members = kernel.cluster_m * kernel.cluster_n;
  const std::int64_t whole = std::int64_t{tiles.whole_patches} * members;
  const std::int64_t shared = tiles.shares > 0 ? std::int64_t{tiles.shared_patches} * members : 0;
  std::string text = fmt::format("{} of {}x{}, in {} of {}", counted(whole + shared, "tile"), kernel.tile_m,
                                 kernel.tile_n, counted(tiles.steps, "step"), kernel.tile_k);
  if (shared > 0)
    text += fmt::format("; K is split for {}, into {} in all", shared,
                        counted(std::int64_t{tiles.shares} * members, "share"));
  if (kernel.swap_ab) text += "; A and B are swapped, so the tiles are of D's transpose";
  if (!kernel.epilogue.d_aligned) text += "; D is not aligned, so the threads store it";
  return text;
}

std::string describe_groups(const KernelConfig& kernel) {
  return fmt::format("tiles of {}x{}{}, none of which spans two groups{}", kernel.tile_m,
                     kernel.flexible() ? "up to " : "", kernel.tile_n,
                     kernel.swap_ab ? "; A and B are swapped, so the tiles are of D's transpose" : "");
}

std::string describe(const Problem& problem) {
  const std::string types = fmt::format(
      "{}{} to {}{}", problem.tf32 ? "tf32" : name_of(problem.a.dtype),
      problem.b.dtype == problem.a.dtype ? "" : fmt::format(" and {}", name_of(problem.b.dtype)),
      name_of(problem.d.dtype),
      problem.fp8.scaling == Scaling::none ? "" : fmt::format(", with {} scales", name_of(problem.fp8.scaling)));
  const std::string groups = counted(problem.groups ? problem.groups->count : 0, "group");
  if (problem.grouped() == Grouped::list) return fmt::format("a list of {}, {}", groups, types);
  std::string many = problem.batch() == 1 ? "" : fmt::format(" in a batch of {}", problem.batch());
  if (problem.groups) {
    many = problem.groups->counting == Counting::masked
               ? fmt::format(" for each of {}, masked", groups)
               : fmt::format(" with {} in {}", problem.grouped() == Grouped::rows ? 'M' : 'K', groups);
  }
  return fmt::format("{}x{}x{}{}, {}", problem.m(), problem.n(), problem.k(), many, types);
}

std::string describe(const Step& step) {
  std::string purpose = "adds up the partial sums and stores D";
  if (step.kernel.family == Family::table) purpose = "reads and clamps the groups, and numbers their tiles";
  if (step.producer.family == Family::repack) purpose = "reads and clamps the groups, and numbers their padded blocks";
  if (step.kernel.family == Family::clear) purpose = "zeroes amax";
  if (step.kernel.multiplies())
    purpose = step.kernel.grouped == Grouped::none ? describe_work(step) : describe_groups(step.kernel);
  if (step.kernel.family == Family::repack) {
    purpose = fmt::format("{} {}, because {}", step.kernel.swap_ab ? "transposes" : "copies",
                          step.a.value().buffer == Buffer::a ? "A" : "B", why_repacked(step));
  }
  const LaunchShape& launch = step.launch;
  return fmt::format("{}\n     {}\n     {} of {} threads{}, {} bytes of shared memory\n", kernel_name(step.kernel),
                     purpose, counted(launch.blocks, "block"), launch.threads,
                     launch.cluster > 1 ? fmt::format(" in clusters of {}", launch.cluster) : "", launch.shared_bytes);
}

std::string ranking(const StepList& list) {
  // A tuning file or the caller may have forced the choice; it is still shown among all that could have run.
  const Preferences open{list.preferences.sm_limit, list.preferences.batch_invariant};
  const bool forced = !(open == list.preferences);
  const Candidate& choice = list.choice.value();
  std::vector<Candidate> rows = candidates(list.problem, *list.gpu, open);
  std::string text = forced ? "why: the kernel or schedule was forced; beside it are the planner's best\n"
                            : fmt::format("why: it has the lowest predicted time of {} candidates\n", rows.size());
  std::erase_if(rows,
                [&](const Candidate& row) { return row.kernel == choice.kernel && row.schedule == choice.schedule; });
  rows.resize(std::min(rows.size(), kRunnersUp));
  rows.insert(rows.begin(), choice);

  text += fmt::format("  {:>10} {:>7} {:>10} {:>10}  {:<28} {}\n", "time (us)", "waves", "DRAM (MB)", "L2 (MB)",
                      "schedule", "kernel");
  for (const Candidate& row : rows) {
    const Estimate& cost = row.estimate;
    text += fmt::format("{} {:>10.1f} {:>7.2f} {:>10.1f} {:>10.1f}  {:<28} {}\n", &row == rows.data() ? '*' : ' ',
                        cost.microseconds, cost.waves, cost.dram_bytes / 1e6, cost.l2_bytes / 1e6,
                        describe(row.schedule), kernel_name(row.kernel));
  }
  return text;
}

}  // namespace

std::string explain(const StepList& steps) {
  std::string text = fmt::format("problem: {}\n", describe(steps.problem));
  if (!steps.choice) return text + "D is empty, so nothing runs\n";

  text += fmt::format("device: {}\nsteps:\n", describe(*steps.gpu));
  for (std::size_t index = 0; index < steps.steps.size(); ++index) {
    text += fmt::format("  {}. {}", index + 1, describe(steps.steps[index]));
  }
  return text + fmt::format("workspace: {} bytes\n", steps.workspace_bytes) + ranking(steps);
}

}  // namespace raddle::detail
