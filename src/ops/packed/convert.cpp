// pack_weight, unpack_weight and dequantize.
#include <fmt/format.h>

#include "kernels/packed_convert/host.hpp"
#include "kernels/packed_expand/host.hpp"
#include "src/ops/layer/arguments.hpp"

namespace raddle {
namespace detail {
namespace {

enum class ConversionSlot : unsigned char { workspace, weight, codes, scales, zeros, global_scale, order, out, end };

constexpr std::array kConversionNames{"the workspace", "weight",       "codes", "scales",
                                      "zeros",         "global_scale", "order", "out"};

/// With an `out`, it expands the weight.
struct Conversion : SlotMatrices<ConversionSlot::end> {
  PackedLayout layout;
  bool packs = false;

  friend bool operator==(const Conversion&, const Conversion&) = default;
};

Hash hash_of(const Conversion& call) { return Hash().add(call.layout.rows, call.layout.columns, call.packs); }

void lower(PlanBuilder& plan, const Conversion& call) {
  using enum ConversionSlot;
  const PlacedWeight packed{{weight}, call.layout};
  for (std::size_t index = 1; index < kConversionNames.size(); ++index) {
    const auto slot = static_cast<ConversionSlot>(index);
    const Operand::Role role = (slot == weight) == call.packs ? Operand::Role::output : Operand::Role::input;
    if (const auto found = slot == weight ? packed.bytes() : call.find(slot))
      plan.list({slot, kConversionNames.at(index), found->matrix, role});
  }
  if (const auto target = call.find(out)) return add_expand(plan, {packed, *target});
  add_convert(plan, call.packs, packed,
              {call[codes], call[scales], call.find(zeros), call.find(global_scale), call.find(order)});
}

class ConversionValidator {
 public:
  ConversionValidator(const PackedWeight& weight, bool packs, const Options& options)
      : call_{{{}, weight.layout, packs}, {}, weight.device}, options_(options) {
    check_options(options);
    check_packed("weight", weight, weight.device, "weight");
    call_.arguments[ConversionSlot::weight].address = weight.data;
  }

  void add(ConversionSlot slot, const std::optional<ConstView>& view, bool is_wanted, Extents extents, Types types) {
    const Name name = kConversionNames.at(static_cast<std::size_t>(slot));
    if (view.has_value() != is_wanted)
      refuse("{} is {}, but the layout has {}", name, view ? "set" : "unset", view ? "none" : "it");
    if (!view) return;
    check_view(name, *view, call_.device, "weight");
    check_argument(name, *view, call_.device, extents, types, [] { return "this layout"; });
    call_.op.matrices.at(static_cast<std::size_t>(slot)) = matrix_of(*view);
    call_.arguments[slot].address = view->data;
  }

  template <class Array>
  void add_parts(const BasicWeightParts<Array>& parts) {
    using enum ConversionSlot;
    constexpr std::array kScaleTypes{DType::f16, DType::bf16, DType::f32, DType::e4m3, DType::i8};
    const PackedLayout& layout = call_.op.layout;
    const Extents shape{layout.matrices, layout.rows, layout.columns};
    const Extents groups{layout.matrices, ceil_div(layout.rows, layout.group_rows),
                         ceil_div(layout.columns, layout.group_size)};
    const bool in_e4m3 = layout.format == WeightFormat::fp8 && parts.codes.dtype == DType::e4m3;
    add(codes, parts.codes, true, shape, {in_e4m3 ? DType::e4m3 : DType::i8});
    add(scales, parts.scales, true, groups, {kScaleTypes.at(static_cast<std::size_t>(layout.scale_type))});
    add(zeros, parts.zeros, layout.has_zeros, groups, {DType::i8});
    add(global_scale, parts.global_scale, layout.has_global_scale, {layout.matrices, layout.rows}, {DType::f32});
    add(order, parts.order, layout.has_order, {layout.matrices, layout.columns}, {DType::i32});
  }

  void run() { detail::run(ValidCall<Conversion>(call_), options_); }

 private:
  ValidCall<Conversion> call_;
  const Options& options_;
};

}  // namespace
}  // namespace detail

std::size_t packed_bytes(const PackedLayout& layout) {
  const detail::CallName name("packed_bytes");
  detail::check_layout("the weight", layout);
  return static_cast<std::size_t>(detail::sections_of(layout).bytes());
}

PackedWeight pack_weight(const ConstWeightParts& parts, const PackedLayout& layout, void* data,
                         const Options& options) {
  const detail::CallName name("pack_weight");
  const PackedWeight weight{data, layout, parts.codes.device};
  detail::ConversionValidator call(weight, true, options);
  call.add_parts(parts);
  call.run();
  return weight;
}

void unpack_weight(const PackedWeight& weight, const WeightParts& parts, const Options& options) {
  const detail::CallName name("unpack_weight");
  detail::ConversionValidator call(weight, false, options);
  call.add_parts(parts);
  call.run();
}

void dequantize(const PackedWeight& weight, const View& out, const Options& options) {
  const detail::CallName name("dequantize");
  const PackedLayout& layout = weight.layout;
  const detail::Extents matrix{layout.rows, layout.columns};
  const detail::Extents stack{layout.matrices, layout.rows, layout.columns};
  detail::ConversionValidator call(weight, false, options);
  call.add(detail::ConversionSlot::out, out, true, out.rank == 2 && layout.matrices == 1 ? matrix : stack,
           detail::kReals);
  call.run();
}

}  // namespace raddle
