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
    "Runtime GB/s GFLOPs device clock bias activation sm_limit batch_invariant dist seed swap_ab scheduler blocks "
    "threads producer_warps consumer_warpgroups registers smem_bytes launches workspace_bytes iterations "
    "runtime_stddev reason";
constexpr std::string_view kMove =
    "Problem OperationKind Disposition m n A D block sm_limit dist seed device clock Bytes time_us gbps copy_us "
    "copy_gbps reason";
constexpr std::string_view kLayer =
    "Problem OperationKind Disposition m n k num_groups top_k A B bias recipe group_size zero_points sm_limit "
    "batch_invariant seed device clock launches workspace_bytes Bytes Flops time_us tflops gbps reason";

Words columns_of(std::initializer_list<std::string_view> lists) {
  Words columns;
  for (const std::string_view list : lists) std::ranges::copy(split(list, ' '), std::back_inserter(columns));
  std::erase(columns, "");
  return columns;
}

/// A suite's problem, the kernel that ran it, a command's own columns, and then the rest of the problem.
Words suite_columns(const Workload& workload, std::string_view own, std::string_view method = "") {
  return columns_of(
      {workload.grouped() ? "class name pass groups tokens n k" : "class name m n k a b",
       "kernel split slices raster group", own, "disposition dtype", method,
       workload.grouped() ? "masked_rows b group_size zero_points has_bias" : "group_size zero_points batches has_bias",
       workload.is_gemm() ? "" : "OperationKind num_groups top_k block gbps"});
}

/// From the work as it was dealt out: a forced split that cuts no tile leaves them whole.
const char* scheduler_name(const GemmLaunch& step) {
  if (step.kernel.grouped != Grouped::none) return "grouped";
  if (step.schedule.shares == 0) return "data_parallel";
  return step.schedule.whole_tiles > 0 ? "hybrid" : step.schedule.slices > 0 ? "split_k" : "stream_k";
}

Cells workload_cells(const Workload& workload) {
  constexpr const char* kForms[] = {"dense", "rows", "depth", "list", "masked"};
  const auto size = [&](i64 whole, Size each) {
    return !workload.grouped()                ? Text(whole)
           : all_share(workload.groups, each) ? Text(workload.groups[0].*each)
                                              : Text();
  };
  const double bytes = byte_count(workload);
  const double flops = flop_count(workload);
  Cells cells{{"OperationKind", operation_text(workload)},
              {"gemm_kind", workload.grouped() ? "grouped" : "universal"},
              {"grouping", kForms[static_cast<int>(workload.form)]},
              {"m", size(workload.m, &Shape::m)},
              {"n", size(workload.n, &Shape::n)},
              {"k", size(workload.k, &Shape::k)},
              {"masked_rows", workload.form == Form::masked ? Text(workload.m) : Text()},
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
              {"Bytes", rounded(bytes, 0)},
              {"Flops", rounded(flops, 0)},
              {"Flops/Byte", rounded(bytes > 0 ? std::floor(flops / bytes) : 0, 0)}};
  cells["batch_count"] = cells["batches"] = cells["groups"] = cells["num_groups"] = workload.matrices();
  if (workload.is_layer()) cells["batches"] = 1;
  if (workload.packing) {
    cells = cells | Cells{{"b", name_of(workload.packing->format)}, {"zero_points", workload.packing->has_zeros}};
    // A layer's weights differ in K, and so may their usual groups.
    if (workload.is_gemm() || workload.packing->group_size > 0)
      cells["group_size"] = weight_layout(workload).group_size;
  }
  // So that a row can be run again from its cells.
  for (const std::string_view column : split("k num_groups top_k D block bias recipe", ' ')) {
    if (!workload.operation->takes(fmt::format("--{}", column))) cells.erase(column);
  }
  return cells;
}

Cells run_cells(const Run& run) {
  const GemmLaunch* const step = run.gemm_launch();
  Cells cells = step == nullptr ? Cells() : config_cells(step->kernel) | launch_cells(*step);
  cells["kernel"] = cells["Operation"] = run.kernel;
  if (step != nullptr || (!run.assembly && !run.plans.empty() && run.plans[0]->gpu != nullptr)) {
    cells.insert({{"launches", run.launches}, {"workspace_bytes", run.workspace_bytes}});
  }
  const auto [split, slices, raster, group] = run.schedule;
  if (split != Split::automatic) cells["split"] = cells["split_k_mode"] = name_of(split);
  if (slices != 0) cells["slices"] = cells["split_k_slices"] = slices;
  if (raster != Raster::automatic) cells["raster"] = cells["raster_order"] = name_of(raster);
  if (group != 0) cells["group"] = cells["swizzle_size"] = group;
  return cells;
}

}  // namespace

Words profile_columns(const Workload& workload) {
  if (!workload.is_gemm()) return columns_of({workload.is_move() ? kMove : kLayer});
  constexpr std::string_view kFp8 = "recipe fast_accum output_scale amax";
  if (workload.grouped()) return columns_of({kPrefix, kGrouped, kSuffix, "grouping", kFp8});
  return columns_of({kPrefix, kDense, kSuffix, kFp8, "group_size zero_points"});
}

Words bench_columns(const Workload& workload) {
  return suite_columns(workload, workload.grouped() ? "time_us tflops gbps" : "time_us baseline_us ratio tflops",
                       "device recipe fast_accum window_ms foreign_us");
}

Words log_columns(const Workload& workload) {
  return suite_columns(workload, "predicted_us predicted_dram_bytes predicted_l2_bytes first_us final_us pick",
                       "recipe fast_accum");
}

Cells config_cells(const KernelConfig& kernel) {
  const bool is_simt =
      kernel.family == Family::vector || (kernel.is_exact_f32() && !kernel.splits_f32() && !kernel.multiplies_in_f64());
  // One MMA instruction takes 32 bytes of K, or 8 elements in f64.
  Shape instruction{16, 8, kernel.multiplies_in_f64() ? 8 : 32 / size_of(kernel.b_input)};
  if (kernel.uses_wgmma() && !kernel.multiplies_in_f64())
    instruction = {64, kernel.tile_n / kernel.warps_n, instruction.k};
  if (is_simt) instruction = {1, 1, 1};
  return {{"op_class", is_simt ? "simt" : "tensorop"},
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
          {"inst_m", instruction.m},
          {"inst_n", instruction.n},
          {"inst_k", instruction.k},
          {"min_cc", kernel.arch},
          {"max_cc", kernel.arch},
          {"swap_ab", kernel.swap_ab},
          {"consumer_warpgroups", kernel.uses_wgmma() ? kernel.consumers() : 0}};
}

Cells launch_cells(const GemmLaunch& step) {
  const KernelConfig& kernel = step.kernel;
  const LaunchShape& launch = step.launch;
  return {
      {"cluster_k", launch.cluster / kernel.cluster_size()},
      {"use_pdl", launch.dependent},
      {"blocks", launch.blocks},
      {"threads", launch.threads},
      {"producer_warps", kernel.uses_wgmma() ? (launch.threads - kernel.consumers() * kWarpgroupSize) / kWarpSize : 0},
      {"smem_bytes", launch.shared_bytes},
      {"scheduler", scheduler_name(step)}};
}

Cells row_cells(const Workload& workload, const Run& run, Device device, const Outcome& outcome, double microseconds) {
  const char* const status = outcome.disposition == Disposition::failed ? "internal" : "success";
  return workload_cells(workload) | run_cells(run) |
         Cells{{"device", device_name(device)},
               {"clock", device.kind == Device::Kind::cuda ? "gpu" : "host"},
               {"Disposition", outcome.name()},
               {"disposition", outcome.name()},
               {"Status", outcome.skipped() ? outcome.name() : status},
               {"reason", outcome.reason.substr(0, outcome.reason.find('\n'))},
               {"time_us", microseconds},
               {"tflops", teraflops(workload, microseconds)},
               {"gbps", gigabytes_a_second(workload, microseconds)},
               {"Runtime", microseconds / 1000},
               {"GB/s", 1e9 * gigabytes_a_second(workload, microseconds) / (1 << 30)},
               {"GFLOPs", flop_count(workload) / microseconds / 1e3}};
}

}  // namespace raddle::detail::cli
