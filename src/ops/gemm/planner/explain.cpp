#include "src/ops/gemm/planner/planner.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "kernels/gemm/names.hpp"

namespace raddle::detail {
namespace {

constexpr std::size_t kRunnersUp = 7;

std::string describe(const Schedule& schedule) {
  const std::string slices = schedule.slices > 1 ? fmt::format(" x{}", schedule.slices) : "";
  return fmt::format("{}{}, {} by {}", schedule.split == Split::none ? "whole tiles" : name_of(schedule.split), slices,
                     name_of(schedule.raster), schedule.raster_group);
}

std::string why_repacked(const Repack& repack) {
  const Matrix& source = repack.source.matrix;
  if (repack.config.pads_groups) return "each group's part of K must be padded to whole steps";
  if (source.column_stride != 1 && source.columns > 1) return "neither of its strides is 1";
  if (repack.config.transposes) return "the kernel reads it only in the other order";
  if (!source.base_aligned) return "its address is not a multiple of 16 bytes";
  return fmt::format(
      "TMA and cp.async need distinct lines a multiple of 16 bytes apart, and its are {} bytes apart{}",
      source.row_stride * size_of(source.dtype),
      source.batch > 1 ? fmt::format(" ({} between matrices)", source.batch_stride * size_of(source.dtype)) : "");
}

std::string describe_work(const GemmLaunch& gemm) {
  const KernelConfig& kernel = gemm.kernel;
  const TileSchedule& tiles = gemm.schedule;
  const int cluster_ctas = kernel.cluster_size();
  const std::int64_t whole = std::int64_t{tiles.whole_tiles} * cluster_ctas;
  const std::int64_t shared = tiles.shares > 0 ? std::int64_t{tiles.shared_tiles} * cluster_ctas : 0;
  std::string text = fmt::format("{} of {}x{}, in {} of {}", counted(whole + shared, "tile"), kernel.tile_m,
                                 kernel.tile_n, counted(tiles.k_blocks, "step"), kernel.tile_k);
  if (shared > 0)
    text += fmt::format("; K is split for {}, into {} in all", shared,
                        counted(std::int64_t{tiles.shares} * cluster_ctas, "share"));
  if (kernel.swap_ab) text += "; A and B are swapped, so the tiles are of D's transpose";
  if (!kernel.epilogue.d_aligned) text += "; D is not aligned, so the threads store it";
  return text;
}

std::string describe_groups(const KernelConfig& kernel) {
  return fmt::format("tiles of {}{}x{}, none of which spans two groups{}", kernel.dynamic_n() ? "up to " : "",
                     kernel.tile_m, kernel.tile_n,
                     kernel.swap_ab ? "; A and B are swapped, so the tiles are of D's transpose" : "");
}

}  // namespace

std::string summary_of(const Problem& problem) {
  const std::string types = fmt::format(
      "{}{} to {}{}", problem.tf32 ? "tf32" : name_of(problem.a.dtype),
      problem.packed                       ? fmt::format(" and {}", name_of(problem.packed->format))
      : problem.b.dtype == problem.a.dtype ? ""
                                           : fmt::format(" and {}", name_of(problem.b.dtype)),
      name_of(problem.d.dtype),
      problem.fp8.scaling == Scaling::none ? "" : fmt::format(", with {} scales", name_of(problem.fp8.scaling)));
  const std::string groups = counted(problem.groups ? problem.groups->count : 0, "group");
  if (problem.grouped() == Grouped::pointer_array) return fmt::format("a list of {}, {}", groups, types);
  std::string many = problem.batch() == 1 ? "" : fmt::format(" in a batch of {}", problem.batch());
  if (problem.groups) {
    many = problem.groups->counting == Counting::masked
               ? fmt::format(" for each of {}, masked", groups)
               : fmt::format(" with {} in {}", problem.grouped() == Grouped::m_grouped ? 'M' : 'K', groups);
  }
  return fmt::format("{}x{}x{}{}, {}", problem.m(), problem.n(), problem.k(), many, types);
}

std::string purpose_of(const Repack& repack) {
  const char* const name = repack.source.place.slot == Buffer::a ? "A" : "B";
  if (repack.config.splits) return fmt::format("splits {} into three bf16 parts, for the tensor cores", name);
  return fmt::format("{} {}, because {}", repack.config.transposes ? "transposes" : "copies", name,
                     why_repacked(repack));
}

std::string purpose_of(const GemmLaunch& gemm) {
  return gemm.kernel.grouped == Grouped::none ? describe_work(gemm) : describe_groups(gemm.kernel);
}

std::string ranking(const Problem& problem, const Gpu& gpu, const Preferences& preferences, const Candidate& choice) {
  // A tuning file or the caller may have forced the choice; it is still shown among all that could have run.
  const Preferences open{preferences.sm_limit, preferences.batch_invariant};
  const bool forced = !(open == preferences);
  std::vector<Candidate> rows = candidates(problem, gpu, open);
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

}  // namespace raddle::detail
