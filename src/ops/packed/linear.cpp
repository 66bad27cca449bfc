#include "src/ops/packed/linear.hpp"

#include <fmt/format.h>

#include "src/ops/layer/packed.hpp"

namespace raddle {
namespace detail {
namespace {

LinearPass with_tokens(LinearPass pass, std::int64_t tokens) {
  pass.set_rows({LinearSlot::x, LinearSlot::out}, tokens);
  return pass;
}

}  // namespace

const char* name_of(LinearSlot slot, bool is_backward) {
  constexpr std::array kNames{"the workspace", "x", "weight", "bias", "sizes", "out"};
  constexpr std::array kBackwardNames{"the workspace", "out_gradient", "weight", "bias", "sizes", "x_gradient"};
  return (is_backward ? kBackwardNames : kNames).at(static_cast<std::size_t>(slot));
}

ValidCall<LinearPass> validate_linear(bool is_backward, const ConstView& x, const PackedWeight& weight, const View& out,
                                      const std::optional<ConstView>& bias, const Options& options,
                                      const std::optional<ConstView>& sizes) {
  const Name name = name_of(LinearSlot::x, is_backward);
  const std::int64_t n = weight.layout.rows;
  const std::int64_t k = weight.layout.columns;
  check_options(options);
  check_rank(name, x, 2, is_backward ? "[T,N]" : "[T,K]");
  check_packed("weight", weight, x.device, name);
  const std::int64_t matrices = weight.layout.matrices;
  if (matrices != 1 && !sizes) refuse("weight has {} matrices, but it must have one", matrices);
  PassValidator<LinearPass> pass{{{{}, is_backward}, {}, x.device},
                                 [&] { return fmt::format("{} tokens and a weight of {}x{}", x.shape[0], n, k); }};
  pass.add(LinearSlot::x, x, {x.shape[0], is_backward ? n : k}, kReals);
  pass.add_packed(LinearSlot::weight, weight, {}, decoded_shape(x.dtype, matrices, n, k));
  if (sizes) {
    pass.add(LinearSlot::bias, bias, {matrices, n}, kReals);
  } else {
    pass.add(LinearSlot::bias, bias, {n}, kReals);
  }
  pass.add(LinearSlot::sizes, sizes, {matrices}, {DType::i32, DType::i64});
  pass.add(LinearSlot::out, out, {x.shape[0], is_backward ? k : n}, {x.dtype});
  return pass.call;
}

Hash hash_of(const LinearPass& pass) {
  return Hash().add(pass[LinearSlot::x].matrix).add(pass[LinearSlot::weight].matrix).add(pass.is_backward);
}

LayerGemm gemm_of(PlanBuilder& plan, const LinearPass& pass) {
  const PlacedMatrix x = pass[LinearSlot::x];
  const PlacedWeight weight = pass.packed(LinearSlot::weight).value();
  LayerGemm gemm(x, pass.is_backward ? expanded(plan, weight, x.matrix.dtype) : pass[LinearSlot::weight].transposed(),
                 pass[LinearSlot::out], weight.layout.matrices);
  if (const auto bias = pass.find(LinearSlot::bias)) gemm.set_bias(*bias);
  if (const auto sizes = pass.find(LinearSlot::sizes)) {
    gemm.problem.groups = Grouping{.form = Grouped::m_grouped,
                                   .counting = Counting::sizes,
                                   .count = static_cast<int>(weight.layout.matrices),
                                   .numbers = sizes->matrix.transposed(),
                                   .skips_rest = true};
    gemm.places[Buffer::numbers] = sizes->place;
  }
  if (!pass.is_backward) multiply_by_packed(plan, gemm, weight);
  return gemm;
}

void lower(PlanBuilder& plan, const LinearPass& pass) {
  list_operands(plan, pass, LinearSlot::out);
  const PlacedMatrix x = pass[LinearSlot::x];
  const PackedLayout layout = pass.packed(LinearSlot::weight).value().layout;
  const std::string summary = fmt::format(
      "the {} pass of a linear layer of {}x{} in {} for {} in {}", pass.is_backward ? "backward" : "forward",
      layout.rows, layout.columns, name_of(layout.format), counted(x.matrix.rows, "token"), name_of(x.matrix.dtype));
  if (pass[LinearSlot::out].matrix.empty()) return plan.describe(summary);

  plan.vary_tokens(pass, with_tokens);
  const LayerGemm gemm = gemm_of(plan, pass);
  const Assembly assembly = assemble_for(gemm.problem, plan.gpu_or_null(), plan.preferences());
  lower_gemm(plan, assembly, gemm.places);
  describe(plan, summary, assembly);
}

}  // namespace detail

void linear(const ConstView& x, const PackedWeight& weight, const View& out, const std::optional<ConstView>& bias,
            const Options& options) {
  const detail::CallName name("linear");
  detail::run(detail::validate_linear(false, x, weight, out, bias, options), options);
}

void linear_backward(const ConstView& out_gradient, const PackedWeight& weight, const View& x_gradient,
                     const Options& options) {
  const detail::CallName name("linear_backward");
  detail::run(detail::validate_linear(true, out_gradient, weight, x_gradient, {}, options), options);
}

}  // namespace raddle
