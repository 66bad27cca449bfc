#include "cli/commands/columns.hpp"

namespace raddle::detail::cli {
namespace {

// New columns go at the end. profile's for a GEMM are cutlass_profiler's in its order, then ours.
constexpr std::string_view kPrefix = "Problem Provider OperationKind Operation Disposition Status gemm_kind m n k";
constexpr std::string_view kDense =
    "A B C D alpha beta split_k_mode split_k_slices batch_count raster_order runtime_input_datatype_a "
    "runtime_input_datatype_b use_pdl enable_sm90_mixed_dtype_shuffle_test swizzle_size";
constexpr std::string_view kGrouped =
    "num_groups A B C D alpha beta runtime_input_datatype_a runtime_input_datatype_b raster_order swizzle_size use_pdl "
    "problem-sizes problem-sizes-file";
constexpr std::string_view kSuffix =
    "op_class accum cta_m cta_n cta_k cluster_m cluster_n cluster_k cluster_m_fallback cluster_n_fallback "
    "cluster_k_fallback stages warps_m warps_n warps_k inst_m inst_n inst_k min_cc max_cc Bytes Flops Flops/Byte "
    "Runtime "
    "GB/s GFLOPs device clock bias activation sm_limit batch_invariant dist seed swap_ab scheduler blocks threads "
    "producer_warps consumer_warpgroups registers smem_bytes launches workspace_bytes iterations runtime_stddev reason";
constexpr std::string_view kMove =
    "Problem OperationKind Disposition m n A D block sm_limit dist seed device clock Bytes time_us gbps copy_us "
    "copy_gbps reason";
constexpr std::string_view kLayer =
    "Problem OperationKind Disposition m n k num_groups top_k A B bias recipe group_size zero_points sm_limit "
    "batch_invariant seed device clock launches workspace_bytes Bytes Flops time_us tflops gbps reason";

Columns columns_of(std::initializer_list<std::string_view> lists) {
  Columns columns;
  for (const std::string_view list : lists) std::ranges::copy(split(list, ' '), std::back_inserter(columns));
  return columns;
}

/// A suite's problem, the kernel that ran it, a command's own columns, and then the rest of the problem.
Columns suite_columns(const Workload& workload, std::string_view own) {
  constexpr std::string_view kChoice = "kernel split slices raster group";
  if (workload.grouped()) {
    return columns_of(
        {"class name pass groups tokens n k", kChoice, own, "masked_rows b group_size zero_points has_bias"});
  }
  return columns_of({"class name m n k a b", kChoice, own, "group_size zero_points batches has_bias"});
}

bool uses_tensor_cores(const KernelConfig& kernel) {
  if (kernel.family == Family::vector) return false;
  return !kernel.is_exact_f32() || kernel.splits_f32() || kernel.multiplies_in_f64();
}

/// M, N and K of one MMA instruction. Each takes 32 bytes of K, or 8 elements in f64.
std::array<int, 3> instruction_shape(const KernelConfig& kernel) {
  if (!uses_tensor_cores(kernel)) return {1, 1, 1};
  if (kernel.multiplies_in_f64()) return {16, 8, 8};
  const int k = 32 / size_of(kernel.b_input);
  if (kernel.uses_wgmma()) return {64, kernel.tile_n / kernel.warps_n, k};
  return {16, 8, k};
}

int consumer_warpgroups(const KernelConfig& kernel) { return kernel.uses_wgmma() ? kernel.consumers() : 0; }

/// From the work as it was dealt out: a forced split that cuts no tile leaves them whole.
const char* scheduler_name(const GemmLaunch& step) {
  const TileSchedule& tiles = step.schedule;
  if (step.kernel.grouped != Grouped::none) return "grouped";
  if (tiles.shares == 0) return "data_parallel";
  if (tiles.whole_tiles > 0) return "hybrid";
  return tiles.slices > 0 ? "split_k" : "stream_k";
}

std::string whole(double number) { return fmt::format("{:.0f}", number); }

Cells size_cells(const Workload& workload) {
  if (!workload.grouped()) {
    return {{"m", workload.m}, {"n", workload.n}, {"k", workload.k}, {"num_groups", workload.experts}};
  }
  const std::vector<Shape>& groups = workload.groups;
  const auto shared = [&](i64 Shape::*size) { return all_share(groups, size) ? Text(groups[0].*size) : Text(); };
  constexpr const char* kForms[] = {"dense", "rows", "depth", "list", "masked"};
  return {{"m", shared(&Shape::m)},
          {"n", shared(&Shape::n)},
          {"k", shared(&Shape::k)},
          {"num_groups", groups.size()},
          {"groups", groups.size()},
          {"grouping", kForms[static_cast<int>(workload.form)]},
          {"masked_rows", workload.form == Form::masked ? Text(workload.m) : Text()}};
}

}  // namespace

Columns profile_columns(const Workload& workload) {
  if (!workload.is_gemm()) return columns_of({workload.is_move() ? kMove : kLayer});
  if (workload.grouped())
    return columns_of({kPrefix, kGrouped, kSuffix, "grouping recipe fast_accum output_scale amax"});
  return columns_of({kPrefix, kDense, kSuffix, "recipe fast_accum output_scale amax group_size zero_points"});
}

Columns bench_columns(const Workload& workload) {
  if (workload.grouped()) {
    return suite_columns(workload,
                         "time_us tflops gbps disposition dtype device recipe fast_accum window_ms foreign_us");
  }
  Columns columns = suite_columns(
      workload, "time_us baseline_us ratio tflops disposition dtype device recipe fast_accum window_ms foreign_us");
  if (!workload.is_gemm()) columns.insert(columns.end(), {"OperationKind", "num_groups", "top_k", "block", "gbps"});
  return columns;
}

Columns log_columns(const Workload& workload) {
  return suite_columns(workload,
                       "predicted_us predicted_dram_bytes predicted_l2_bytes first_us final_us pick disposition dtype "
                       "recipe fast_accum");
}

Cells workload_cells(const Workload& workload) {
  const double bytes = byte_count(workload);
  const double flops = flop_count(workload);
  Cells cells{{"OperationKind", operation_text(workload)},
              {"gemm_kind", workload.grouped() ? "grouped" : "universal"},
              {"batch_count", workload.batch},
              {"batches", workload.batch},
              {"top_k", workload.top_k},
              {"dtype", input_type_text(workload)},
              {"a", order_name(workload.a.order)},
              {"b", workload.grouped() ? "" : order_name(workload.b.order)},
              {"A", tensor_text(workload.a, workload.tf32)},
              {"B", workload.is_gemm() || workload.packing || workload.operation == &kExperts ? b_text(workload) : ""},
              {"C", workload.c ? tensor_text(*workload.c) : fmt::format("void:{}", order_name(workload.d.order))},
              {"D", tensor_text(workload.d)},
              {"alpha", fmt::format("{}", workload.alpha)},
              {"beta", fmt::format("{}", workload.beta)},
              {"bias", workload.bias ? tensor_text(*workload.bias) : "none"},
              {"has_bias", workload.bias.has_value()},
              {"activation", name_of(workload.activation)},
              {"recipe", recipe_text(workload)},
              {"fast_accum", workload.fp8.fast_accum},
              {"output_scale", fmt::format("{}", workload.fp8.output_scale)},
              {"amax", workload.fp8.amax},
              {"block", block_text(workload.block)},
              {"seed", workload.data.seed},
              {"Bytes", whole(bytes)},
              {"Flops", whole(flops)},
              {"Flops/Byte", whole(bytes > 0 ? std::floor(flops / bytes) : 0)}};
  cells.merge(size_cells(workload));
  if (const std::optional<PackedLayout> layout = weight_layout(workload)) {
    cells["b"] = name_of(layout->format);
    cells["zero_points"] = layout->has_zeros;
    // A layer's weights differ in K, and so may their usual groups.
    if (workload.is_gemm() || workload.packing->group_size > 0) cells["group_size"] = layout->group_size;
  }
  // So that a row can be run again from its cells.
  for (const std::string_view column : split("k num_groups top_k D block bias recipe", ' ')) {
    if (!workload.operation->takes(fmt::format("--{}", column))) cells.erase(column);
  }
  return cells;
}

Cells config_cells(const KernelConfig& kernel) {
  const std::array<int, 3> instruction = instruction_shape(kernel);
  return {{"op_class", uses_tensor_cores(kernel) ? "tensorop" : "simt"},
          {"accum", kernel.input == DType::i8 ? "s32" : name_of(kernel.total_type())},
          {"cta_m", kernel.tile_m},
          {"cta_n", kernel.tile_n},
          {"cta_k", kernel.tile_k},
          {"cluster_m", kernel.cluster_m},
          {"cluster_n", kernel.cluster_n},
          {"cluster_m_fallback", 0},
          {"cluster_n_fallback", 0},
          {"cluster_k_fallback", 0},
          {"stages", kernel.stages},
          {"warps_m", kernel.warps_m},
          {"warps_n", kernel.warps_n},
          {"warps_k", 1},
          {"inst_m", instruction[0]},
          {"inst_n", instruction[1]},
          {"inst_k", instruction[2]},
          {"min_cc", kernel.arch},
          {"max_cc", kernel.arch},
          {"swap_ab", kernel.swap_ab},
          {"consumer_warpgroups", consumer_warpgroups(kernel)}};
}

Cells launch_cells(const GemmLaunch& step) {
  const KernelConfig& kernel = step.kernel;
  const LaunchShape& launch = step.launch;
  const int producer_threads = kernel.uses_wgmma() ? launch.threads - consumer_warpgroups(kernel) * kWarpgroupSize : 0;
  return {{"cluster_k", launch.cluster / kernel.cluster_size()},
          {"use_pdl", launch.dependent},
          {"blocks", launch.blocks},
          {"threads", launch.threads},
          {"producer_warps", producer_threads / kWarpSize},
          {"smem_bytes", launch.shared_bytes},
          {"scheduler", scheduler_name(step)}};
}

Cells schedule_cells(const Schedule& schedule) {
  if (schedule == Schedule{}) return {};
  Cells cells{{"split", name_of(schedule.split)},
              {"slices", schedule.slices},
              {"raster", name_of(schedule.raster)},
              {"group", schedule.raster_group}};
  if (schedule.split != Split::automatic) cells["split_k_mode"] = cells["split"];
  if (schedule.slices != 0) cells["split_k_slices"] = cells["slices"];
  if (schedule.raster != Raster::automatic) cells["raster_order"] = cells["raster"];
  if (schedule.raster_group != 0) cells["swizzle_size"] = cells["group"];
  return cells;
}

Cells run_cells(const Run& run) {
  if (run.plans.empty()) return {};
  Cells cells{{"kernel", run.kernel()}, {"Operation", run.kernel()}};
  const GemmLaunch* const step = run.gemm_launch();
  if (step != nullptr) cells = cells | config_cells(step->kernel) | launch_cells(*step);
  if (step != nullptr || (!run.assembly && run.plans[0]->gpu != nullptr)) {
    cells.insert({{"launches", run.launches()}, {"workspace_bytes", run.workspace_bytes()}});
  }
  return cells | schedule_cells(run.schedule());
}

Cells result_cells(const Workload& workload, Device device, const Outcome& outcome, Figure microseconds) {
  const char* const disposition = disposition_name(outcome.disposition);
  const char* const status = outcome.disposition == Disposition::failed ? "internal" : "success";
  const double time = microseconds.value_or(NAN);
  return {{"device", device_name(device)},
          {"clock", device.kind == Device::Kind::cuda ? "gpu" : "host"},
          {"Disposition", disposition},
          {"disposition", disposition},
          {"Status", outcome.skipped() ? disposition : status},
          {"reason", outcome.reason.substr(0, outcome.reason.find('\n'))},
          {"time_us", time},
          {"tflops", teraflops(workload, time)},
          {"gbps", gigabytes_a_second(workload, time)},
          {"Runtime", time / 1000},
          {"GB/s", 1e9 * gigabytes_a_second(workload, time) / (1 << 30)},
          {"GFLOPs", flop_count(workload) / time / 1e3}};
}

}  // namespace raddle::detail::cli
