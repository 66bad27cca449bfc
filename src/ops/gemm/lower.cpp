#include "src/ops/gemm/lower.hpp"

#include "kernels/clear/host.hpp"
#include "kernels/gemm/expressions.hpp"
#include "kernels/gemm/names.hpp"
#include "kernels/gemm_reduce/host.hpp"
#include "kernels/gemm_sm80/host.hpp"
#include "src/core/refuse.hpp"
#include "src/ops/gemm/cpu/loops.hpp"
#include "src/ops/gemm/planner/planner.hpp"
#include "src/ops/gemm/planner/tuning.hpp"

namespace raddle::detail {
namespace {

using Role = Operand::Role;

void check_cpu_can_run(const Problem& problem, const Preferences& preferences) {
  constexpr auto kNoKernel = Error::Kind::no_kernel;
  if (problem.expression != 0) {
    refuse<kNoKernel>("expression is '{}', but the cpu back end has no compiler; use a GPU or sim",
                      expression_text(problem.expression).text);
  }
  if (!preferences.kernel.empty()) {
    refuse<kNoKernel>("kernel is '{}', but the cpu back end has no kernels to choose from", preferences.kernel);
  }
  if (const Schedule& schedule = preferences.schedule; schedule != Schedule{}) {
    refuse<kNoKernel>(
        "schedule is forced (split {}, slices {}, raster {}, raster_group {}), but the cpu back end has no schedules",
        name_of(schedule.split), schedule.slices, name_of(schedule.raster), schedule.raster_group);
  }
}

/// Lists the memory that the call touches, as the caller knows it.
void list_operands(PlanBuilder& plan, const Problem& problem) {
  const std::optional<Grouping>& groups = problem.groups;
  const bool is_list = problem.grouped() == Grouped::pointer_array;
  const bool transposed = groups && groups->transposed;
  const auto list = [&](Slot slot, std::string name, Matrix matrix, Role role = Role::input, Slot updates = {}) {
    const bool is_divided = problem.grouped() == Grouped::m_grouped && groups->counting != Counting::masked;
    if (matrix.batch > 1 && matrix.batch_stride == 0 && (role != Role::output || is_divided)) matrix.batch = 1;
    plan.list({slot, std::move(name), transposed ? matrix.transposed() : matrix, role, updates});
  };
  const Matrix word = packed_row(problem.scalar_type(), 1);

  if (groups) {
    list(Buffer::numbers, is_list ? "shapes" : "groups.numbers", groups->numbers);
    list(Buffer::addresses, "addresses", groups->addresses);
    list(Buffer::pitches, "pitches", groups->pitches);
  }
  if (!problem.d.empty()) {
    list(Buffer::a, transposed ? "B" : "A", problem.a);
    list(Buffer::b, transposed ? "A" : "B", problem.b);
    if (problem.c) list(Buffer::c, "C", *problem.c);
    if (problem.bias) list(Buffer::bias, "bias", *problem.bias);
    list(Buffer::a_scales, transposed ? "scales.b" : "scales.a", problem.fp8.a.matrix);
    list(Buffer::b_scales, transposed ? "scales.a" : "scales.b", problem.fp8.b.matrix);
    for (std::size_t index = 0; index < problem.extras.size(); ++index) {
      const std::optional<Matrix>& extra = problem.extras[index];
      if (extra) list(extra_slot(index), "the extra " + expression_text(problem.expression).names.at(index), *extra);
    }
    list(Buffer::d, "D", problem.d, Role::output, Buffer::c);
  }
  if (!problem.d.empty() || is_list) {
    list(Buffer::alpha, "alpha", word, Role::scalar);
    list(Buffer::beta, "beta", word, Role::scalar);
    list(Buffer::output_scale, "output_scale", word, Role::scalar);
  }
  if (groups && groups->reports) list(Buffer::report, "report", packed_row(DType::i32, 1), Role::output);
  if (problem.fp8.amax) list(Buffer::amax, "amax", word, Role::output);
}

std::vector<IndirectUse> matrices_of_list(const Problem& problem, const Arguments& arguments) {
  std::vector<IndirectUse> uses;
  for (const auto& [listed, own] : cpu::parts_of(problem, arguments).parts) {
    uses.push_back({"an A of the list", own[Buffer::a].address, listed.a});
    uses.push_back({"a B of the list", own[Buffer::b].address, listed.b});
    uses.push_back({"a D of the list", own[Buffer::d].address, listed.d, Access::read_write});
    if (listed.c) uses.push_back({"a C of the list", own[Buffer::c].address, *listed.c});
  }
  return uses;
}

/// Returns the copy's place.
Place add_copy(PlanBuilder& plan, const Repack& repack, const PlacedMatrix& source, std::string purpose,
               const std::optional<PlacedTable>& blocks = std::nullopt) {
  const Place copy = plan.scratch(repack.bytes());
  add_repack(plan, repack.config, {source, {copy, repack.target}, {}, blocks}, std::move(purpose));
  return copy;
}

/// Each copy takes its operand's place.
void add_repacks(PlanBuilder& plan, const Problem& problem, std::span<const Repack> repacks, GemmPlaces& places) {
  std::optional<PlacedTable> blocks;
  if (!repacks.empty() && repacks.front().config.pads_groups) {
    blocks =
        add_table(plan, block_table(problem.groups.value(), problem.k()), {places[Buffer::numbers]}, "padded blocks");
  }
  for (const Repack& repack : repacks) {
    places[repack.source.place.slot] = add_copy(plan, repack, places.of(repack.source), purpose_of(repack), blocks);
  }
}

/// `input` as (m or n, k), or a copy of it that a kernel can read.
PlacedMatrix readable(PlanBuilder& plan, PlacedMatrix input, Major major) {
  std::vector<Repack> repacks;
  normalise_input(input, {major}, repacks);
  if (!repacks.empty())
    input.place = add_copy(plan, repacks[0], repacks[0].source, "repacks a second product's factor");
  return input;
}

/// The weights are the kernel's A, and the tokens its B.
SecondFactors readable(PlanBuilder& plan, const SecondFactors& factors, const KernelConfig& kernel) {
  return {readable(plan, factors.a, Major::k), readable(plan, factors.b.transposed(), kernel.a_major).transposed()};
}

void lower_listed(PlanBuilder& plan, const Assembly& assembly) {
  const Problem& problem = assembly.problem;
  GemmPlaces places;
  for (std::size_t slot = 0; slot < places.list.size(); ++slot) places[slot] = {slot};
  lower_gemm(plan, assembly, places);
  describe(plan, summary_of(problem), assembly);
}

/// As in a linear layer's forward pass, dense or grouped.
bool rows_are_tokens(const Problem& problem) {
  const auto is_rows = [](const Matrix& matrix) { return matrix.runs_along_rows() && matrix.batch_stride == 0; };
  return is_rows(problem.a) && is_rows(problem.d) && problem.extras.empty() &&
         (!problem.bias || problem.bias->rows == 1) && (!problem.groups || problem.grouped() == Grouped::m_grouped);
}

Problem with_tokens(Problem problem, std::int64_t tokens) {
  for (Matrix* matrix : {&problem.a, &problem.d}) *matrix = matrix->with_rows(tokens);
  if (problem.c) problem.c = problem.c->with_rows(tokens);
  if (problem.fp8.scaling > Scaling::tensor) problem.fp8.a.matrix = problem.fp8.a.matrix.with_rows(tokens);
  return problem;
}

}  // namespace

void describe(PlanBuilder& plan, const std::string& summary, const Assembly& assembly) {
  const Problem& problem = assembly.problem;
  if (!assembly.choice) {
    const bool multiplies = plan.on_cpu() && (!problem.d.empty() || problem.grouped() == Grouped::pointer_array);
    return plan.describe(summary, multiplies ? "cpu" : "");
  }
  plan.describe(summary, kernel_name(assembly.choice->kernel),
                [problem, gpu = assembly.gpu, preferences = assembly.preferences, choice = *assembly.choice] {
                  return ranking(problem, *gpu, preferences, choice);
                });
}

Assembly assemble_for(const Problem& problem, const Gpu* gpu, const Preferences& preferences) {
  if (gpu != nullptr) return assemble_tuned(problem, *gpu, preferences);
  check_cpu_can_run(problem, preferences);
  return {problem, preferences};
}

Assembly assembly_of(const ValidCall<Problem>& call, const Options& options) {
  return assemble_for(call.op, gpu_for(call.device, options.arch, Purpose::plan, options.stream),
                      preferences_of(options));
}

TileTable tile_table(const Assembly& assembly) {
  const Problem& problem = assembly.problem;
  const TileConfig reader = assembly.gemm ? TileConfig(assembly.gemm->kernel) : TileConfig{.tile_m = 64, .tile_n = 64};
  const bool swapped = reader.swap_ab || problem.grouped() == Grouped::m_grouped;
  return {.groups = problem.groups.value(),
          .m = swapped ? problem.n() : problem.m(),
          .n = swapped ? problem.m() : problem.n(),
          .k = problem.k(),
          .tile_m = table_tile(reader, Side::a),
          .tile_n = table_tile(reader, Side::b),
          .raster_group = assembly.choice ? assembly.choice->schedule.raster_group : 1,
          .input_bytes = size_of(problem.a.dtype),
          .output_bytes = size_of(problem.d.dtype),
          .padded_extent = problem.pads_groups() ? problem.padded_k() : 0};
}

Hash hash_of(const Problem& problem) {
  return Hash().add(problem.a).add(problem.b).add(problem.d).add(problem.groups ? problem.groups->count : 0);
}

void lower_gemm(PlanBuilder& plan, const Assembly& assembly, GemmPlaces places, Fusion fusion) {
  const Problem& problem = assembly.problem;
  if (plan.on_cpu()) {
    Arguments defaults;
    defaults[Buffer::alpha].number = defaults[Buffer::output_scale].number = 1;
    return plan.add_loops(places.list, defaults,
                          [problem, threads = plan.preferences().sm_limit](const Arguments& arguments) {
                            cpu::run(problem, arguments, threads);
                          });
  }
  const PlanBuilder::Scope scope(plan);
  if (problem.fp8.amax) add_clear(plan, places[Buffer::amax], 1, "zeroes amax");
  const GemmPlaces given = places;
  if (assembly.gemm) add_repacks(plan, problem, assembly.gemm->repacks, places);
  std::optional<PlacedTable> tiles = fusion.tiles;
  if (!tiles && problem.groups && (assembly.gemm || problem.groups->reports)) {
    using enum Buffer;
    tiles = add_table(plan, tile_table(assembly),
                      {places[numbers], places[report], places[addresses], places[pitches], places[beta]}, "tiles");
  }
  if (!assembly.gemm) return;
  const GemmLaunch& gemm = *assembly.gemm;
  places[Buffer::workspace] = plan.scratch(gemm.counter_bytes + gemm.partial_bytes);
  if (fusion.second) fusion.second = readable(plan, *fusion.second, gemm.kernel);
  const Kernel& kernel = kernel_of(gemm.kernel);
  // A tuning file's kernel holds for one M, and a forced one only for those of a layer's GEMMs that can run it.
  const Preferences& preferences = plan.preferences().kernel.empty() ? plan.preferences() : assembly.preferences;
  plan.add_alternatives({&kernel, problem.n(), problem.k()}, [problem, gpu = assembly.gpu, preferences] {
    std::vector<const Kernel*> kernels = kernels_for_any_m(problem, *gpu, preferences);
    std::ranges::copy(tuned_kernels(problem, *gpu, preferences), std::back_inserter(kernels));
    return kernels;
  });
  const auto add = [&](auto launch, const auto& bind) {
    if (tiles) bind_table(launch, launch.params.gemm.groups, *tiles);
    bind(launch);
    if (problem.grouped() == Grouped::pointer_array) {
      launch.allow_indirectly([problem](const Arguments& arguments) { return matrices_of_list(problem, arguments); });
    }
    plan.add(launch, kernel, gemm.launch, purpose_of(gemm));
  };
  const auto bind_fused = [&](auto& launch) { bind_hopper(launch, gemm, places, fusion); };
  if (gemm.kernel.decodes()) {
    add(LaunchBuilder<DecodingHopperParams>(), bind_fused);
  } else if (gemm.kernel.splits_f32()) {
    add(LaunchBuilder<SplittingHopperParams>(), [&](auto& launch) { bind_hopper(launch, gemm, places, given); });
  } else if (gemm.kernel.uses_wgmma()) {
    add(LaunchBuilder<HopperParams>(), bind_fused);
  } else {
    add(LaunchBuilder<MultistageParams>(), [&](auto& launch) { bind_multistage(launch, gemm, places); });
  }
  if (gemm.schedule.reduction == Reduction::parallel) add_reduce(plan, gemm, places);
}

void lower(PlanBuilder& plan, const Problem& problem) {
  list_operands(plan, problem);
  if (const Problem folded = fold_batch(problem); rows_are_tokens(folded)) plan.vary_tokens(folded, with_tokens);
  lower_listed(plan, assemble_for(problem, plan.gpu_or_null(), plan.preferences()));
}

Plan plan_of(const Assembly& assembly) {
  PlanBuilder plan(assembly.gpu, assembly.preferences);
  list_operands(plan, assembly.problem);
  lower_listed(plan, assembly);
  return plan.finish();
}

}  // namespace raddle::detail
