#include "cli/measure/call_operands.hpp"

#include <cstring>

#include "cli/measure/random_weight.hpp"
#include "cli/measure/tolerance.hpp"

namespace raddle::detail::cli {
namespace {

using Content = SketchedArray::Content;

/// With the padding between its rows.
Copies room_for(const SketchedArray& array) {
  i64 count = array.packing ? static_cast<i64>(packed_bytes(*array.packing)) : element_count(array.view);
  for (std::size_t axis = 0; count > 0 && axis < static_cast<std::size_t>(array.view.rank); ++axis) {
    count = std::max(count, array.view.shape[axis] * array.view.strides[axis]);
  }
  return copies_of(packed({array.packing ? DType::i8 : array.view.dtype}, {}, 1, count));
}

std::size_t bytes_of(const Copies& copies) { return static_cast<std::size_t>(copies.count * size_of(copies.type)); }

/// Works out a move's results, with none of the library's code. The source must be finite.
void move_on_host(const Workload& move, const std::vector<View>& arrays) {
  const View& source = arrays.at(0);
  const View target = move.operation == &kTranspose ? arrays.at(1).transposed() : arrays.at(1);
  const auto at = [](const View& view, i64 row, i64 column) {
    return row * view.strides[0] + column * view.strides[1];
  };
  const auto for_each_element = [&](const auto& visit) {
    for (i64 index = 0; index < move.m * move.n; ++index) visit(index / move.n, index % move.n);
  };
  if (move.operation != &kQuantize) {
    return for_each_element([&](i64 i, i64 j) {
      store_bits(target.data, target.dtype, at(target, i, j), load_bits(source.data, source.dtype, at(source, i, j)));
    });
  }
  auto* const scales = static_cast<float*>(arrays.at(2).data);
  std::fill_n(scales, element_count(arrays[2]), 0x1p-126F);
  const auto block = [](i64 index, int side) { return side == Block::kAll ? 0 : index / side; };
  const auto scale = [&](i64 i, i64 j) -> float& {
    return scales[at(arrays[2], block(i, move.block.rows), block(j, move.block.columns))];
  };
  const auto value = [&](i64 i, i64 j) {
    return static_cast<float>(load(source.data, source.dtype, at(source, i, j)));
  };
  for_each_element(
      [&](i64 i, i64 j) { scale(i, j) = std::max(scale(i, j), std::abs(value(i, j)) / largest_finite(target.dtype)); });
  for_each_element([&](i64 i, i64 j) {
    store_bits(target.data, target.dtype, at(target, i, j), narrow_to_fp8(target.dtype, value(i, j) / scale(i, j)));
  });
}

/// The first element with a wrong bit.
std::optional<i64> first_unequal(const Copies& array, const std::byte* found, const std::byte* expected) {
  if (std::memcmp(found, expected, bytes_of(array)) == 0) return std::nullopt;
  return (std::mismatch(found, found + bytes_of(array), expected).first - found) / size_of(array.type);
}

/// The worst element of the first stretch that is too far off. The terms of a sum cancel, so an error is held against
/// the root mean square of its stretch and that of the whole.
std::optional<i64> first_far(const Copies& array, const std::byte* found, const std::byte* expected, Tolerance bound) {
  const auto value = [&](i64 index) { return load(expected, array.type, index); };
  const auto error = [&](i64 index) { return std::abs(load(found, array.type, index) - value(index)); };
  const auto root_mean_square = [](const auto& of, i64 first, i64 end) {
    double squares = 0;
    for (i64 index = first; index < end; ++index) squares += std::pow(of(index), 2);
    return std::sqrt(squares / static_cast<double>(end - first));
  };
  const double whole = root_mean_square(value, 0, array.count);
  for (i64 end = 0; end < array.count;) {
    end = std::min(end + kLayerStretch, array.count);
    const i64 first = std::max<i64>(end - kLayerStretch, 0);
    if (root_mean_square(error, first, end) <= bound.at(std::max(root_mean_square(value, first, end), whole))) continue;
    i64 worst = first;
    for (i64 index = first; index < end && !std::isnan(error(worst)); ++index) {
      if (!(error(index) <= error(worst))) worst = index;
    }
    return worst;
  }
  return std::nullopt;
}

}  // namespace

CallOperands::CallOperands(Machine& machine, const Workload& workload, std::size_t workspace_bytes, bool with_reference)
    : Sets(machine, workspace_bytes), workload_(workload) {
  {
    const DryRun dry(nullptr);
    call_on(workload,
            [&](const SketchedArray& array) {
              return arrays_.emplace_back(Array{array, room_for(array)}).view;
            },
            {});
  }
  std::vector<Copies*> all(arrays_.size());
  std::ranges::transform(arrays_, all.begin(), [](Array& array) { return &array.copies; });
  allocate(all, 0);
  for (u64 number = 0; const Array& array : arrays_)
    fill(array, static_cast<u64>(workload.data.seed) + (number++ << 32));
  if (with_reference) compute_expected();
}

void CallOperands::fill(const Array& array, u64 seed) const {
  if (array.content == Content::intermediate || array.content == Content::result) return;
  if (array.packing) return fill_weight(machine(), *array.packing, seed, array.copies, {});
  if (array.content == Content::indices) {
    std::vector<i64> indices(static_cast<std::size_t>(array.copies.count));
    for (i64 place = 0; i64 & index : indices) index = place++ % array.choices;
    return write_copies(machine(), array.copies, indices.data());
  }
  const auto [line, lines] = memory_extents(array.view);
  Distribution values = array.content == Content::scales ? kScaleValues : workload_.data.distribution;
  // A token's length is about 1, which keeps a layer's sums within the range of f16.
  if (workload_.is_layer() && array.content == Content::tokens) values.spread /= std::sqrt(static_cast<float>(line));
  machine().fill({array.copies, seed, false, values, workload_.data.a_density, line, lines});
}

void CallOperands::compute_expected() {
  std::vector<Memory> held;
  std::vector<View> views;
  for (Array& array : arrays_) {
    views.emplace_back(array.view).data = held.emplace_back(contents(array, 0)).get();
    if (array.content == Content::result) array.expected = held.back();
  }
  if (workload_.is_move()) return move_on_host(workload_, views);
  call_on(workload_, [&, place = std::size_t{0}](const SketchedArray&) mutable { return views.at(place++); }, {});
}

Memory CallOperands::contents(const Array& array, int set) const {
  const std::size_t bytes = bytes_of(array.copies);
  Memory memory = make_host_machine(Device::cpu())->allocate(bytes + 1);
  if (bytes != 0) machine().read(memory.get(), address_of(array.copies, set), bytes);
  return memory;
}

View CallOperands::view(std::size_t place, int set) const {
  View result = arrays_.at(place).view;
  result.data = address_of(arrays_[place].copies, set);
  result.device = machine().device();
  return result;
}

Launch CallOperands::launch(Options given) const {
  return [this, options = with_stream_and_workspace(std::move(given))](int set) {
    call_on(
        workload_, [&, place = std::size_t{0}](const SketchedArray&) mutable { return view(place++, set); }, options);
  };
}

Verdict CallOperands::verify(const Work& work, SetRange sets) const {
  for (const Array& array : arrays_) {
    if (array.content == Content::intermediate || array.content == Content::result) poison(array.copies, sets);
  }
  poison_workspace();
  work();
  for (const Array& array : arrays_) {
    const bool is_mean_of_nothing = array.view.rank == 0 && workload_.m == 0;
    if (array.content != Content::result || is_mean_of_nothing) continue;
    const DType type = array.copies.type;
    const std::byte* const expected = array.expected.get();
    for (int set = sets.first; set < sets.first + sets.count; ++set) {
      const Memory found = contents(array, set);
      const std::optional<i64> wrong =
          workload_.is_move() ? first_unequal(array.copies, found.get(), expected)
                              : first_far(array.copies, found.get(), expected, layer_tolerance(workload_, array.view));
      if (!wrong) continue;
      return fmt::format("element {} of {}, in memory order, is {:.9g} but should be {:.9g}", *wrong, array.name,
                         load(found.get(), type, *wrong), load(expected, type, *wrong));
    }
  }
  return std::nullopt;
}

}  // namespace raddle::detail::cli
