// For each chunk of tokens: a GEMM and the softmax make G, the gradient of the logits, and two more GEMMs multiply it.
#include <fmt/format.h>

#include "kernels/clear/host.hpp"
#include "kernels/loss_reference/host.hpp"
#include "kernels/loss_scale/host.hpp"
#include "kernels/loss_scatter/host.hpp"
#include "kernels/loss_softmax/host.hpp"
#include "kernels/loss_sums/host.hpp"
#include "src/ops/layer/gemms.hpp"
#include "src/ops/loss/strategy.hpp"

namespace raddle::detail {
namespace {

struct Chunk {
  std::int64_t first;
  std::int64_t tokens;

  /// Of a row that has `width` columns for each token.
  [[nodiscard]] PlacedMatrix part(const PlacedMatrix& row, int width = 1) const {
    return row.columns(first * width, tokens * width);
  }
  [[nodiscard]] std::optional<PlacedMatrix> part(const std::optional<PlacedMatrix>& row) const {
    return row ? std::optional(part(*row)) : std::nullopt;
  }
  [[nodiscard]] PlacedMatrix rows(const PlacedMatrix& matrix) const { return part(matrix.transposed()).transposed(); }
};

class LossLowering {
 public:
  LossLowering(PlanBuilder& plan, const LossPass& pass)
      : plan_(plan),
        pass_(pass),
        strategy_(strategy_for(plan, pass)),
        planner_(plan),
        x_(pass[LossSlot::x]),
        weight_(pass[LossSlot::weight]),
        targets_(add_targets(plan, pass[LossSlot::target], pass.ignore_index, pass.classes(),
                             pass.has_divisor ? std::optional(Place{LossSlot::divisor}) : std::nullopt)),
        weighted_losses_(take_per_token()) {
    take_gradients();
    if (strategy_.fused) {
      references_ = add_references(plan, {x_, weight_, pass.find(LossSlot::bias), targets_.ids, pass.settings});
    }
  }

  void run() {
    // Without tokens, the GEMMs of an empty chunk zero the gradients.
    for (std::int64_t first = 0; first == 0 || first < pass_.tokens(); first += strategy_.chunk_tokens) {
      add_chunk({first, std::min(strategy_.chunk_tokens, pass_.tokens() - first)});
    }
    if (weight_sum_ || bias_sum_) finish_head_gradients();
    if (const auto loss = pass_.find(LossSlot::loss)) add_total(plan_, weighted_losses_, targets_.divisor, *loss);
    planner_.check_forced_kernel();
    plan_.describe(fmt::format("the loss of {} over {}x{} in {}, in chunks of {}", counted(pass_.tokens(), "token"),
                               pass_.classes(), pass_.columns(), name_of(pass_.type()), strategy_.chunk_tokens));
  }

 private:
  PlacedMatrix take_per_token() { return take_words(plan_, DType::f32, pass_.tokens()); }

  void take_gradients() {
    weight_sum_ = strategy_.widens_weight_gradient ? plan_.scratch(DType::f32, pass_.classes(), pass_.columns())
                                                   : pass_.find(LossSlot::weight_gradient);
    if (pass_.find(LossSlot::bias_gradient)) bias_sum_ = take_words(plan_, DType::f32, pass_.classes());
    if (weight_sum_ || bias_sum_ || pass_.find(LossSlot::x_gradient)) {
      factors_ = {take_per_token(), take_per_token(), take_per_token(), take_per_token()};
    }
    if ((weight_sum_ || bias_sum_) && !plan_.on_cpu()) {
      spans_ = take_words(plan_, DType::i32, 2 * pass_.classes());
      add_clear(plan_, spans_->place, spans_->matrix.columns, "zeroes each class's span of tokens");
    }
  }

  void add_chunk(const Chunk& chunk) {
    const PlanBuilder::Scope scope(plan_);
    // Rows start on lines of 128 bytes, whatever the number of classes.
    const PlacedMatrix logits =
        plan_.scratch(strategy_.logits_type(), chunk.tokens, round_up<std::int64_t>(pass_.classes(), 64))
            .columns(0, pass_.classes());
    PlacedMatrix gradient = logits;
    gradient.matrix.dtype = pass_.type();
    gradient.matrix.row_stride *= size_of(strategy_.logits_type()) / size_of(pass_.type());
    const auto of_x = pass_.find(LossSlot::x_gradient);
    {
      // The chunk's rows of x's gradient are written last, and until then they serve as scratch.
      const PlanBuilder::Scope borrowing(plan_);
      if (of_x) plan_.lend(chunk.rows(*of_x));
      if (chunk.tokens > 0) add_logits(chunk, logits, softmax_operands(chunk, gradient));
      if (weight_sum_) add_weight_gradient(chunk, gradient, *weight_sum_);
      if (bias_sum_) add_bias_gradient(chunk, gradient, *bias_sum_);
    }
    if (of_x) add_x_gradient(chunk, gradient, chunk.rows(*of_x));
  }

  [[nodiscard]] RowFactors<PlacedMatrix> factors(const Chunk& chunk) const {
    const auto& [x, x_remainder, weight, deferred_entry] = factors_.value();
    return {chunk.part(x), chunk.part(x_remainder), chunk.part(weight), chunk.part(deferred_entry)};
  }

  [[nodiscard]] SoftmaxOperands softmax_operands(const Chunk& chunk, const PlacedMatrix& gradient) const {
    return {.first_token = chunk.first,
            .settings = pass_.settings,
            .smoothing = pass_.smoothing,
            .defer_below = strategy_.defer_below,
            .targets = chunk.part(targets_.ids),
            .weights = chunk.part(pass_.find(LossSlot::weights)),
            .divisor = targets_.divisor,
            .token_losses = chunk.part(pass_.find(LossSlot::token_losses)),
            .weighted_losses = chunk.part(weighted_losses_),
            .gradient = gradient,
            .factors = factors_ ? std::optional(factors(chunk)) : std::nullopt,
            .spans = spans_};
  }

  void add_logits(const Chunk& chunk, const PlacedMatrix& logits, const SoftmaxOperands& softmax) {
    const PlanBuilder::Scope scope(plan_);
    LayerGemm gemm = gemm_of(chunk.rows(x_), weight_.transposed(), logits);
    if (const auto bias = pass_.find(LossSlot::bias)) {
      gemm.problem.bias = bias->matrix;
      gemm.places[Buffer::bias] = bias->place;
    }
    if (!references_) {
      add(gemm);
      return add_softmax(plan_, softmax, logits);
    }
    gemm.problem.exponentials = pass_.settings.cap == 0 ? Exponentials::plain : Exponentials::capped;
    const int tile_width = assembly_of(gemm.problem).gemm.value().kernel.tile_n;
    const std::int64_t columns = 2 * ceil_div<std::int64_t>(pass_.classes(), tile_width);
    const TileSums tiles{
        {plan_.scratch(4 * chunk.tokens * columns), {DType::f32, chunk.tokens, columns, 1, columns, 1}},
        tile_width,
        chunk.part(references_->target_logits, 2),
        chunk.part(references_->references)};
    gemm.fusion.exponentials = {tiles.references, softmax.targets, tiles.sums, {LossSlot::scale}, {LossSlot::cap}};
    add(gemm);
    add_softmax(plan_, softmax, tiles);
  }

  /// The accumulators wait in scratch for their factors. To keep that small, a wide result comes in strips of columns.
  void add_x_gradient(const Chunk& chunk, const PlacedMatrix& gradient, const PlacedMatrix& result) {
    constexpr std::int64_t kWidestStrip = 2048;
    if (result.matrix.empty()) return;
    const std::int64_t strips = ceil_div(pass_.columns(), kWidestStrip);
    const std::int64_t width = round_up<std::int64_t>(ceil_div(pass_.columns(), strips), 256);
    for (std::int64_t first = 0; first < pass_.columns(); first += width) {
      const PlanBuilder::Scope scope(plan_);
      const PlacedMatrix weight = weight_.columns(first, width);
      const PlacedMatrix sums = plan_.scratch(DType::f32, chunk.tokens, weight.matrix.columns);
      sum_over_classes(gradient, weight, sums);
      add_scale_rows(plan_,
                     {sums, result.columns(first, width), factors(chunk).x,
                      RowAddends{weight, chunk.part(targets_.ids), factors(chunk).x_remainder}},
                     "finishes x's gradient");
    }
  }

  /// Most classes are so improbable that one long sum would round their terms away. In f32 that would show.
  void sum_over_classes(const PlacedMatrix& gradient, const PlacedMatrix& weight, const PlacedMatrix& sums) {
    constexpr std::int64_t kLeastRun = 512;
    constexpr std::int64_t kMostRuns = 64;
    const std::int64_t classes = pass_.classes();
    const bool is_exact = pass_.type() == DType::f32 && !pass_.tf32;
    const std::int64_t run = is_exact ? round_up(ceil_div(classes, kMostRuns), kLeastRun) : classes;
    for (std::int64_t first = 0; first < classes; first += run) {
      LayerGemm gemm =
          gemm_of(gradient.columns(first, run), weight.transposed().columns(first, run).transposed(), sums);
      if (first > 0) gemm.add_to_result({LossSlot::one});
      add(gemm);
    }
  }

  void add_weight_gradient(const Chunk& chunk, const PlacedMatrix& gradient, const PlacedMatrix& sum) {
    const PlanBuilder::Scope scope(plan_);
    PlacedMatrix rows = chunk.rows(x_);
    if (strategy_.fused) {
      const PlacedMatrix scaled = plan_.scratch(pass_.type(), chunk.tokens, pass_.columns());
      add_scale_rows(plan_, {rows, scaled, factors(chunk).weight}, "multiplies x by each token's factor");
      rows = scaled;
    }
    accumulate(chunk, gemm_of(gradient.transposed(), rows, sum));
  }

  void add_bias_gradient(const Chunk& chunk, const PlacedMatrix& gradient, const PlacedMatrix& sum) {
    const PlanBuilder::Scope scope(plan_);
    const PlacedMatrix row = plan_.scratch(pass_.type(), 1, chunk.tokens);
    add_scale_rows(plan_, {factors(chunk).weight, row}, "rounds each token's factor");
    accumulate(chunk, gemm_of(row, gradient, sum));
  }

  void finish_head_gradients() {
    if (pass_.tokens() > 0) {
      add_deferred_entries(plan_, {x_, targets_.ids, factors_.value().deferred_entry, spans_, weight_sum_, bias_sum_});
    }
    if (strategy_.widens_weight_gradient) {
      add_scale_rows(plan_, {weight_sum_.value(), pass_[LossSlot::weight_gradient]}, "rounds the weight's gradient");
    }
    if (bias_sum_) add_scale_rows(plan_, {*bias_sum_, pass_[LossSlot::bias_gradient]}, "stores the bias's gradient");
  }

  [[nodiscard]] LayerGemm gemm_of(const PlacedMatrix& a, const PlacedMatrix& b, const PlacedMatrix& d) const {
    LayerGemm gemm(a, b, d);
    gemm.problem.tf32 = pass_.tf32;
    return gemm;
  }

  void accumulate(const Chunk& chunk, LayerGemm gemm) {
    if (chunk.first > 0) gemm.add_to_result({LossSlot::one});
    add(gemm);
  }

  void add(const LayerGemm& gemm) { lower_gemm(plan_, assembly_of(gemm.problem), gemm.places, gemm.fusion); }

  /// The chunks repeat a few GEMMs, and each is planned once.
  const Assembly& assembly_of(const Problem& problem) {
    const auto found = std::ranges::find(assemblies_, problem, &Assembly::problem);
    return found != assemblies_.end() ? *found : assemblies_.emplace_back(planner_.assemble(problem));
  }

  PlanBuilder& plan_;
  const LossPass& pass_;
  LossStrategy strategy_;
  LayerPlanner planner_;
  std::vector<Assembly> assemblies_;
  PlacedMatrix x_;
  PlacedMatrix weight_;
  Targets targets_;
  PlacedMatrix weighted_losses_;
  std::optional<References> references_;             // if the softmax is fused
  std::optional<RowFactors<PlacedMatrix>> factors_;  // if any gradient is wanted
  std::optional<PlacedMatrix> weight_sum_;
  std::optional<PlacedMatrix> bias_sum_;
  std::optional<PlacedMatrix> spans_;
};

LossPass with_tokens(LossPass pass, std::int64_t tokens) {
  // A caller's small chunks would make thousands of steps, which are all alike after the second.
  if (pass.chunk_tokens > 0 && tokens / 3 > pass.chunk_tokens) tokens = 3 * pass.chunk_tokens;
  pass.set_rows({LossSlot::x, LossSlot::x_gradient}, tokens);
  for (const LossSlot slot : {LossSlot::target, LossSlot::weights, LossSlot::token_losses}) {
    std::optional<Matrix>& row = pass.matrices.at(static_cast<std::size_t>(slot));
    if (row) row = packed_row(row->dtype, tokens);
  }
  return pass;
}

}  // namespace

Hash hash_of(const LossPass& pass) {
  return Hash().add(pass[LossSlot::x].matrix).add(pass[LossSlot::weight].matrix).add(pass.chunk_tokens);
}

void lower(PlanBuilder& plan, const LossPass& pass) {
  list_operands(plan, pass, LossSlot::loss);
  plan.list({LossSlot::divisor, "divisor", packed_row(DType::f32, 1), Operand::Role::scalar});
  plan.list({LossSlot::one, "beta", packed_row(DType::f32, 1), Operand::Role::scalar});
  plan.vary_tokens(pass, with_tokens);
  LossLowering(plan, pass).run();
}

}  // namespace raddle::detail
