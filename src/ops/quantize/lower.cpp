#include "src/ops/quantize/lower.hpp"

#include <fmt/format.h>

#include "src/core/names.hpp"

namespace raddle::detail {

Hash hash_of(const Quantization& call) {
  return Hash().add(call.source.matrix).add(call.first.scales.matrix).add(call.groups ? call.groups->count : 0);
}

void lower(PlanBuilder& plan, const Quantization& call) {
  const Matrix& source = call.source.matrix;
  plan.input(call.source.place.slot, "x", source);
  if (call.groups) plan.input(call.numbers.slot, "groups.numbers", call.groups->numbers);
  if (call.groups && call.groups->reports) plan.output(call.report.slot, "report", packed_row(DType::i32, 1));
  call.for_each_output([&](const QuantizedOutput& output) {
    const std::string owner = !call.second ? "" : &output == &call.first ? "first." : "second.";
    plan.output(output.data.place.slot, owner + "data", output.data.matrix);
    plan.output(output.scales.place.slot, owner + "scales", output.scales.matrix);
  });
  plan.describe(fmt::format("{}x{}{}, {} to {}", source.rows, source.columns,
                            source.batch == 1 ? "" : fmt::format(" in a batch of {}", source.batch),
                            name_of(source.dtype), name_of(call.first.data.matrix.dtype)));
  lower_quantize(plan, call);
}

void lower_quantize(PlanBuilder& plan, const Quantization& call) {
  if (plan.on_cpu()) return add_quantize_loops(plan, call);
  add_quantize(plan, call);
}

}  // namespace raddle::detail
