#include "cli/commands/profile_columns.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "cli/input/groups.hpp"
#include "src/plan/names.hpp"

namespace raddle::detail::cli {
namespace {

/// Null if no kernel ran.
const Step* multiplying_step(const Run& run) {
  if (!run.steps) return nullptr;
  const std::vector<Step>& steps = run.steps->steps;
  const auto found =
      std::find_if(steps.begin(), steps.end(), [](const Step& step) { return step.kernel.multiplies(); });
  return found == steps.end() ? nullptr : &*found;
}

const char* boolean(bool value) { return value ? "true" : "false"; }

/// Columns that describe the kernel, and are empty without one.
class KernelColumns {
 public:
  KernelColumns(Record& record, const Step* step) : record_(record), present_(step != nullptr) {}

  template <class Value>
  void add(std::string_view name, const Value& value) {
    record_.emplace_back(name, present_ ? fmt::format("{}", value) : "");
  }

 private:
  Record& record_;
  bool present_;
};

bool uses_tensor_cores(const KernelConfig& kernel) { return kernel.input != DType::f32 || kernel.tf32; }

/// M, N and K of one MMA instruction. Each takes 32 bytes of K.
std::array<int, 3> instruction_shape(const KernelConfig& kernel) {
  if (!uses_tensor_cores(kernel)) return {1, 1, 1};
  const int k = 32 / size_of(kernel.input);
  if (kernel.uses_wgmma()) return {64, kernel.tile_n / kernel.warps_n, k};
  return {16, 8, k};
}

const char* operation_name(const Workload& workload) { return workload.grouped() ? "grouped_gemm" : "gemm"; }

const char* form_name(Form form) {
  constexpr const char* kNames[] = {"dense", "rows", "depth", "list"};
  return kNames[static_cast<int>(form)];
}

void add_operands(Record& record, const Workload& workload) {
  record.insert(record.end(),
                {{"A", tensor_text(workload.a, workload.tf32)},
                 {"B", tensor_text(workload.b, workload.tf32)},
                 {"C", workload.c ? tensor_text(*workload.c) : fmt::format("void:{}", order_name(workload.d.order))},
                 {"D", tensor_text(workload.d)},
                 {"alpha", fmt::format("{}", workload.alpha)},
                 {"beta", fmt::format("{}", workload.beta)}});
}

void add_runtime_types(Record& record) {
  record.emplace_back("runtime_input_datatype_a", "invalid");
  record.emplace_back("runtime_input_datatype_b", "invalid");
}

void add_grouped_problem(Record& record, const ProfileRow& row, const Step* step, const ProblemFlags& flags) {
  const std::vector<Shape>& groups = row.workload.groups;
  const auto shared = [&groups](std::int64_t Shape::*size) {
    return all_share(groups, size) ? std::to_string(groups.front().*size) : "";
  };
  const Schedule schedule = step != nullptr ? row.run.schedule() : Schedule{};
  KernelColumns columns(record, step);
  record.insert(record.end(), {{"gemm_kind", "grouped"},
                               {"m", shared(&Shape::m)},
                               {"n", shared(&Shape::n)},
                               {"k", shared(&Shape::k)},
                               {"num_groups", std::to_string(groups.size())}});
  add_operands(record, row.workload);
  add_runtime_types(record);
  columns.add("raster_order", name_of(schedule.raster));
  columns.add("swizzle_size", schedule.raster_group);
  columns.add("use_pdl", boolean(step != nullptr && step->launch.dependent));
  record.emplace_back("problem-sizes", flags.problem_sizes);
  record.emplace_back("problem-sizes-file", flags.problem_sizes_file);
}

void add_dense_problem(Record& record, const ProfileRow& row, const Step* step) {
  const Workload& workload = row.workload;
  const Schedule schedule = step != nullptr ? row.run.schedule() : Schedule{};
  KernelColumns columns(record, step);
  record.insert(record.end(), {{"gemm_kind", "universal"},
                               {"m", std::to_string(workload.m)},
                               {"n", std::to_string(workload.n)},
                               {"k", std::to_string(workload.k)}});
  add_operands(record, workload);
  columns.add("split_k_mode", name_of(schedule.split));
  columns.add("split_k_slices", schedule.slices);
  record.emplace_back("batch_count", std::to_string(workload.batch));
  columns.add("raster_order", name_of(schedule.raster));
  add_runtime_types(record);
  columns.add("use_pdl", boolean(step != nullptr && step->launch.dependent));
  record.emplace_back("enable_sm90_mixed_dtype_shuffle_test", "false");
  columns.add("swizzle_size", schedule.raster_group);
}

void add_tile(Record& record, const Step* step) {
  const KernelConfig kernel = step != nullptr ? step->kernel : KernelConfig{.warps_n = 1};
  const int cluster_k = step != nullptr ? step->launch.cluster / (kernel.cluster_m * kernel.cluster_n) : 0;
  const std::array<int, 3> instruction = instruction_shape(kernel);
  KernelColumns columns(record, step);
  columns.add("op_class", uses_tensor_cores(kernel) ? "tensorop" : "simt");
  columns.add("accum", kernel.input == DType::i8 ? "s32" : "f32");
  for (const auto& [name, value] :
       std::initializer_list<std::pair<std::string_view, int>>{{"cta_m", kernel.tile_m},
                                                               {"cta_n", kernel.tile_n},
                                                               {"cta_k", kernel.tile_k},
                                                               {"cluster_m", kernel.cluster_m},
                                                               {"cluster_n", kernel.cluster_n},
                                                               {"cluster_k", cluster_k},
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
                                                               {"max_cc", kernel.arch}}) {
    columns.add(name, value);
  }
}

void add_speed(Record& record, const ProfileRow& row) {
  const double bytes = byte_count(row.workload);
  const double flops = flop_count(row.workload);
  const double seconds = row.microseconds.value_or(NAN) / 1e6;
  record.insert(record.end(), {{"Bytes", fmt::format("{:.0f}", bytes)},
                               {"Flops", fmt::format("{:.0f}", flops)},
                               {"Flops/Byte", fmt::format("{:.0f}", bytes > 0 ? std::floor(flops / bytes) : 0)},
                               {"Runtime", number_cell(1000 * seconds)},
                               {"GB/s", number_cell(bytes / seconds / (1 << 30))},
                               {"GFLOPs", number_cell(flops / seconds / 1e9)}});
}

/// New columns go at the end.
void add_ours(Record& record, const ProfileRow& row, const Step* step) {
  const Workload& workload = row.workload;
  record.insert(record.end(), {{"device", device_name(row.device)},
                               {"clock", row.device.kind == Device::Kind::cuda ? "gpu" : "host"},
                               {"bias", workload.bias ? tensor_text(*workload.bias) : "none"},
                               {"activation", std::string(name_of(workload.activation))},
                               {"sm_limit", std::to_string(row.run.options.sm_limit)},
                               {"batch_invariant", boolean(row.run.options.batch_invariant)}});
  const LaunchShape launch = step != nullptr ? step->launch : LaunchShape{};
  KernelColumns columns(record, step);
  columns.add("swap_ab", boolean(step != nullptr && step->kernel.swap_ab));
  columns.add("blocks", launch.blocks);
  columns.add("threads", launch.threads);
  columns.add("smem_bytes", launch.shared_bytes);
  columns.add("launches", step != nullptr ? row.run.steps->steps.size() : 0);
  columns.add("workspace_bytes", step != nullptr ? row.run.steps->workspace_bytes : 0);
  record.emplace_back("reason", row.outcome.reason.substr(0, row.outcome.reason.find('\n')));
  if (workload.grouped()) record.emplace_back("grouping", form_name(workload.form));
}

const char* status_name(Disposition disposition) {
  if (disposition == Disposition::not_supported) return "not_supported";
  return disposition == Disposition::failed ? "internal" : "success";
}

}  // namespace

Record profile_columns(const ProfileRow& row, const ProblemFlags& flags) {
  Record record{{"Problem", std::to_string(row.problem)},
                {"Provider", "raddle"},
                {"OperationKind", operation_name(row.workload)},
                {"Operation", row.run.steps ? row.run.kernel() : ""},
                {"Disposition", disposition_name(row.outcome.disposition)},
                {"Status", status_name(row.outcome.disposition)}};
  const Step* step = multiplying_step(row.run);
  if (row.workload.grouped()) {
    add_grouped_problem(record, row, step, flags);
  } else {
    add_dense_problem(record, row, step);
  }
  add_tile(record, step);
  add_speed(record, row);
  add_ours(record, row, step);
  return record;
}

std::string profile_path(const std::string& output, const Workload& workload) {
  if (output.empty()) return output;
  std::size_t suffix = output.rfind(".csv");
  if (suffix != std::string::npos && output.find('/', suffix) != std::string::npos) suffix = std::string::npos;
  return fmt::format("{}.{}.csv", output.substr(0, suffix), operation_name(workload));
}

}  // namespace raddle::detail::cli
