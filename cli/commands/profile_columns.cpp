#include "cli/commands/profile_columns.hpp"

#include <cmath>
#include <map>

#include "cli/commands/kernel_columns.hpp"
#include "cli/input/groups.hpp"
#include "cli/input/suite.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

/// What is known of a row's kernel. A skipped row has what was asked for instead, so that it can be run again.
class KernelCells {
 public:
  explicit KernelCells(const ProfileRow& row) {
    const GemmLaunch* step = row.run.gemm_launch();
    if (!row.run.assembly) {
      for (const Filter& filter : row.choice.filters) cells_[filter.column] = filter.text;
      set_schedule(row.choice.options.schedule);
    } else if (step != nullptr) {
      for (const Record& record : {config_columns(step->kernel), launch_columns(*step)}) {
        cells_.insert(record.begin(), record.end());
      }
      set_schedule(row.run.schedule());
      cells_["launches"] = std::to_string(row.run.plan->launches.size());
      cells_["workspace_bytes"] = std::to_string(row.run.plan->workspace_bytes);
      if (row.registers > 0) cells_["registers"] = std::to_string(row.registers);
    }
  }

  /// Those that are not known are empty.
  void add(Record& record, std::initializer_list<std::string_view> names) const {
    for (const std::string_view name : names) {
      const auto found = cells_.find(name);
      record.emplace_back(name, found == cells_.end() ? "" : found->second);
    }
  }

 private:
  void set_schedule(const Schedule& schedule) {
    if (schedule.split != Split::automatic) cells_["split_k_mode"] = name_of(schedule.split);
    if (schedule.slices != 0) cells_["split_k_slices"] = std::to_string(schedule.slices);
    if (schedule.raster != Raster::automatic) cells_["raster_order"] = name_of(schedule.raster);
    if (schedule.raster_group != 0) cells_["swizzle_size"] = std::to_string(schedule.raster_group);
  }

  std::map<std::string_view, std::string> cells_;
};

const char* form_name(Form form) {
  constexpr const char* kNames[] = {"dense", "rows", "depth", "list", "masked"};
  return kNames[static_cast<int>(form)];
}

void add_operands(Record& record, const Workload& workload) {
  record.insert(record.end(),
                {{"A", tensor_text(workload.a, workload.tf32)},
                 {"B", b_text(workload)},
                 {"C", workload.c ? tensor_text(*workload.c) : fmt::format("void:{}", order_name(workload.d.order))},
                 {"D", tensor_text(workload.d)},
                 {"alpha", fmt::format("{}", workload.alpha)},
                 {"beta", fmt::format("{}", workload.beta)}});
}

void add_runtime_types(Record& record) {
  record.emplace_back("runtime_input_datatype_a", "invalid");
  record.emplace_back("runtime_input_datatype_b", "invalid");
}

void add_grouped_problem(Record& record, const ProfileRow& row, const KernelCells& kernel, const ProblemFlags& flags) {
  const std::vector<Shape>& groups = row.workload.groups;
  const auto shared = [&groups](std::int64_t Shape::*size) {
    return all_share(groups, size) ? std::to_string(groups.front().*size) : "";
  };
  record.insert(record.end(), {{"gemm_kind", "grouped"},
                               {"m", shared(&Shape::m)},
                               {"n", shared(&Shape::n)},
                               {"k", shared(&Shape::k)},
                               {"num_groups", std::to_string(groups.size())}});
  add_operands(record, row.workload);
  add_runtime_types(record);
  kernel.add(record, {"raster_order", "swizzle_size", "use_pdl"});
  record.emplace_back("problem-sizes", flags.problem_sizes);
  record.emplace_back("problem-sizes-file", flags.problem_sizes_file);
}

void add_dense_problem(Record& record, const Workload& workload, const KernelCells& kernel) {
  record.insert(record.end(), {{"gemm_kind", "universal"},
                               {"m", std::to_string(workload.m)},
                               {"n", std::to_string(workload.n)},
                               {"k", std::to_string(workload.k)}});
  add_operands(record, workload);
  kernel.add(record, {"split_k_mode", "split_k_slices"});
  record.emplace_back("batch_count", std::to_string(workload.batch));
  kernel.add(record, {"raster_order"});
  add_runtime_types(record);
  kernel.add(record, {"use_pdl"});
  record.emplace_back("enable_sm90_mixed_dtype_shuffle_test", "false");
  kernel.add(record, {"swizzle_size"});
}

void add_speed(Record& record, const ProfileRow& row) {
  const double bytes = byte_count(row.workload);
  const double flops = flop_count(row.workload);
  const double seconds = row.timing ? row.timing->microseconds / 1e6 : NAN;
  record.insert(record.end(), {{"Bytes", fmt::format("{:.0f}", bytes)},
                               {"Flops", fmt::format("{:.0f}", flops)},
                               {"Flops/Byte", fmt::format("{:.0f}", bytes > 0 ? std::floor(flops / bytes) : 0)},
                               {"Runtime", number_cell(1000 * seconds)},
                               {"GB/s", number_cell(bytes / seconds / (1 << 30))},
                               {"GFLOPs", number_cell(flops / seconds / 1e9)}});
}

/// New columns go at the end.
void add_ours(Record& record, const ProfileRow& row, const KernelCells& kernel, const ProblemFlags& flags) {
  const Workload& workload = row.workload;
  record.insert(record.end(), {{"device", device_name(row.device)},
                               {"clock", row.device.kind == Device::Kind::cuda ? "gpu" : "host"},
                               {"bias", workload.bias ? tensor_text(*workload.bias) : "none"},
                               {"activation", std::string(name_of(workload.activation))},
                               {"sm_limit", std::to_string(row.choice.options.sm_limit)},
                               {"batch_invariant", fmt::format("{}", row.choice.options.batch_invariant)},
                               {"dist", flags.dist},
                               {"seed", std::to_string(workload.data.seed)}});
  kernel.add(record, {"swap_ab", "scheduler", "blocks", "threads", "producer_warps", "consumer_warpgroups", "registers",
                      "smem_bytes", "launches", "workspace_bytes"});
  record.emplace_back("iterations", row.timing ? std::to_string(row.timing->calls) : "");
  record.emplace_back("runtime_stddev", number_cell(row.timing ? row.timing->deviation.value_or(NAN) / 1000 : NAN));
  record.emplace_back("reason", row.outcome.reason.substr(0, row.outcome.reason.find('\n')));
  if (workload.grouped()) record.emplace_back("grouping", form_name(workload.form));
  add_mode_columns(record, workload);
  record.emplace_back("output_scale", fmt::format("{}", workload.fp8.output_scale));
  record.emplace_back("amax", fmt::format("{}", workload.fp8.amax));
  if (!workload.grouped()) add_packing_columns(record, workload);
}

const char* status_name(Disposition disposition) {
  if (disposition == Disposition::not_supported) return "not_supported";
  if (disposition == Disposition::invalid_problem) return "invalid_problem";
  return disposition == Disposition::failed ? "internal" : "success";
}

}  // namespace

Record profile_columns(const ProfileRow& row, const ProblemFlags& flags) {
  Record record{{"Problem", std::to_string(row.problem)},
                {"Provider", "raddle"},
                {"OperationKind", operation_name(row.workload)},
                {"Operation", row.run.assembly ? row.run.kernel() : detail::joined(row.choice.kernels, ",")},
                {"Disposition", disposition_name(row.outcome.disposition)},
                {"Status", status_name(row.outcome.disposition)}};
  const KernelCells kernel(row);
  if (row.workload.grouped()) {
    add_grouped_problem(record, row, kernel, flags);
  } else {
    add_dense_problem(record, row.workload, kernel);
  }
  kernel.add(record, {"op_class",
                      "accum",
                      "cta_m",
                      "cta_n",
                      "cta_k",
                      "cluster_m",
                      "cluster_n",
                      "cluster_k",
                      "cluster_m_fallback",
                      "cluster_n_fallback",
                      "cluster_k_fallback",
                      "stages",
                      "warps_m",
                      "warps_n",
                      "warps_k",
                      "inst_m",
                      "inst_n",
                      "inst_k",
                      "min_cc",
                      "max_cc"});
  add_speed(record, row);
  add_ours(record, row, kernel, flags);
  return record;
}

const char* operation_name(const Workload& workload) { return workload.grouped() ? "grouped_gemm" : "gemm"; }

}  // namespace raddle::detail::cli
