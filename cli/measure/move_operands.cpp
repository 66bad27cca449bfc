#include "cli/measure/move_operands.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "raddle/copy.hpp"

namespace raddle::detail::cli {

MoveOperands::MoveOperands(Machine& machine, const Move& move, Options options)
    : Sets(machine),
      move_(move),
      options_(std::move(options)),
      unbound_(unbound_views(move, machine.device())),
      source_(copies_of(unbound_.source)),
      target_(copies_of(unbound_.target)),
      scales_(copies_of(unbound_.scales)),
      copy_(source_) {
  options_.stream = machine.stream();
  allocate({&source_, &target_, &scales_, &copy_}, 0);
  const auto [line, lines] = memory_extents(unbound_.source);
  machine.fill(
      {source_, static_cast<u64>(move.data.seed), false, move.data.distribution, move.data.a_density, line, lines});
}

MoveViews MoveOperands::views(int set) const {
  MoveViews views = unbound_;
  views.source.data = address_of(source_, set);
  views.target.data = address_of(target_, set);
  views.scales.data = address_of(scales_, set);
  return views;
}

Launch MoveOperands::move() const {
  return [this](int set) {
    const auto [source, target, scales] = views(set);
    if (move_.block) return quantize(source, {target, scales, *move_.block}, options_);
    raddle::transpose(source, target, options_);
  };
}

Launch MoveOperands::plain_copy() const {
  return [this](int set) {
    const View source = views(set).source;
    View target = source;
    target.data = address_of(copy_, set);
    raddle::copy(source, target, options_);
  };
}

std::optional<std::string> MoveOperands::verify_move(const Work& work, SetRange sets) const {
  const Moved expected = expected_move(move_, contents(source_, 0));
  poison(target_, sets);
  poison(scales_, sets);
  work();
  if (auto mismatch = compare("the scales", scales_, sets, expected.scales)) return mismatch;
  return compare("the target", target_, sets, expected.target);
}

std::optional<std::string> MoveOperands::verify_copy(const Work& work, SetRange sets) const {
  poison(copy_, sets);
  work();
  return compare("the plain copy", copy_, sets, contents(source_, 0));
}

Bytes MoveOperands::contents(const Copies& array, int set) const {
  Bytes bytes(static_cast<std::size_t>(array.count * size_of(array.type)));
  if (!bytes.empty()) machine().read(bytes.data(), address_of(array, set), bytes.size());
  return bytes;
}

std::optional<std::string> MoveOperands::compare(const char* name, const Copies& array, SetRange sets,
                                                 const Bytes& expected) const {
  for (int set = sets.first; set < sets.first + sets.count; ++set) {
    const Bytes found = contents(array, set);
    if (found == expected) continue;
    const i64 index =
        (std::mismatch(found.begin(), found.end(), expected.begin()).first - found.begin()) / size_of(array.type);
    return fmt::format("element {} of {}, in memory order, is {:.9g} but should be {:.9g}", index, name,
                       load(found.data(), array.type, index), load(expected.data(), array.type, index));
  }
  return std::nullopt;
}

}  // namespace raddle::detail::cli
