#include "cli/measure/operands.hpp"

namespace raddle::detail::cli {
namespace {

/// Works out a move's results, with none of the library's code. The source must be finite.
void move_on_host(const Workload& move, const std::vector<View>& arrays) {
  const View& source = arrays.at(0);
  const View target = move.operation == &kTranspose ? arrays.at(1).transposed() : arrays.at(1);
  const auto at = [&](const View& view, i64 index) {
    return index / move.n * view.strides[0] + index % move.n * view.strides[1];
  };
  const auto value = [&](i64 index) { return static_cast<float>(load(source.data, source.dtype, at(source, index))); };
  const auto scale = [&](i64 index) -> float& {
    const auto block = [](i64 place, int side) { return side == Block::kAll ? 0 : place / side; };
    return static_cast<float*>(arrays[2].data)[block(index / move.n, move.block.rows) * arrays[2].strides[0] +
                                               block(index % move.n, move.block.columns) * arrays[2].strides[1]];
  };
  const bool quantizes = move.operation == &kQuantize;
  if (quantizes) std::fill_n(static_cast<float*>(arrays.at(2).data), element_count(arrays[2]), 0x1p-126F);
  for (i64 index = 0; quantizes && index < move.m * move.n; ++index) {
    scale(index) = std::max(scale(index), std::abs(value(index)) / largest_finite(target.dtype));
  }
  for_each_index(move.m * move.n, kElementsInAPiece, [&](i64 index) {
    store_bits(target.data, target.dtype, at(target, index),
               quantizes ? narrow_to_fp8(target.dtype, value(index) / scale(index))
                         : load_bits(source.data, source.dtype, at(source, index)));
  });
}

/// The worst element of the first stretch that is too far off, or else `count`. The terms of a sum cancel, so an error
/// is held against the root mean square of its stretch and that of the whole.
i64 first_far(DType type, i64 count, const std::byte* found, const std::byte* expected, Tolerance bound) {
  const auto value = [&](i64 index) { return load(expected, type, index); };
  const auto error = [&](i64 index) { return std::abs(load(found, type, index) - value(index)); };
  const auto root_mean_square = [](const auto& of, i64 first, i64 end) {
    double squares = 0;
    for (i64 index = first; index < end; ++index) squares += std::pow(of(index), 2);
    return std::sqrt(squares / static_cast<double>(end - first));
  };
  const double whole = root_mean_square(value, 0, count);
  for (i64 end = 0; end < count;) {
    end = std::min(end + kLayerStretch, count);
    const i64 first = std::max<i64>(end - kLayerStretch, 0);
    if (root_mean_square(error, first, end) <= bound.at(std::max(root_mean_square(value, first, end), whole))) continue;
    i64 worst = first;
    for (i64 index = first; index < end && !std::isnan(error(worst)); ++index) {
      if (!(error(index) <= error(worst))) worst = index;
    }
    return worst;
  }
  return count;
}

Memory on_host(const Operands& operands, const Operands::Array& array, int set) {
  Memory memory = Machine().allocate(array.bytes());
  operands.machine.copy(memory.get(), operands.view(array, set).data, array.bytes());
  return memory;
}

Verdict check_arrays(const Operands& operands, const std::vector<Memory>& expected, SetRange sets, Rounding) {
  const Workload& workload = operands.workload;
  for (auto next = expected.begin(); const Operands::Array& array : operands.arrays) {
    const std::byte* const right = next++->get();
    const DType type = array.view.dtype;
    const bool is_mean_of_nothing = array.view.rank == 0 && workload.m == 0;
    if (array.content != Content::result || is_mean_of_nothing) continue;
    for (int set = sets.first; set < sets.first + sets.count; ++set) {
      const Memory found = on_host(operands, array, set);
      const i64 wrong = workload.is_move()
                            ? (std::mismatch(right, right + array.bytes(), found.get()).first - right) / size_of(type)
                            : first_far(type, array.count, found.get(), right, layer_tolerance(workload, array.view));
      if (wrong == array.count) continue;
      return fmt::format("element {} of {}, in memory order, is {:.9g} but should be {:.9g}", wrong, array.name,
                         load(found.get(), type, wrong), load(right, type, wrong));
    }
  }
  return std::nullopt;
}

}  // namespace

Check host_reference(const Operands& operands) {
  std::vector<Memory> copies;
  std::vector<View> views;
  for (const Operands::Array& array : operands.arrays) {
    views.emplace_back(array.view).data = copies.emplace_back(on_host(operands, array, 0)).get();
  }
  if (operands.workload.is_move()) {
    move_on_host(operands.workload, views);
  } else {
    call_on(operands.workload, [next = views.begin()](const SketchedArray&) mutable { return *next++; }, {});
  }
  return std::bind_front(check_arrays, std::cref(operands), std::move(copies));
}

}  // namespace raddle::detail::cli
