#include "src/core/names.hpp"

#include <fmt/format.h>

#include <array>
#include "src/core/refuse.hpp"

namespace raddle::detail {

std::string device_name(Device device) {
  if (device.kind == Device::Kind::cuda) return fmt::format("cuda:{}", device.index);
  return device.kind == Device::Kind::sim ? "sim" : "cpu";
}

bool matches(std::string_view pattern, std::string_view name) {
  while (true) {
    const std::string_view piece = pattern.substr(0, pattern.find('*'));
    const std::size_t found = name.find(piece);
    if (found == std::string_view::npos) return false;
    if (piece.size() == pattern.size()) return true;
    name.remove_prefix(found + piece.size());
    pattern.remove_prefix(piece.size() + 1);
  }
}

std::string_view CallName::of(std::string_view argument) {
  for (const auto& [ours, theirs] : outermost_ != nullptr ? outermost_->aliases_ : std::span<const Alias>()) {
    if (argument == ours) return theirs;
  }
  return argument;
}

void throw_refusal(Error::Kind kind, fmt::string_view message, fmt::format_args values) {
  std::string text = fmt::format("{}: ", CallName::get());
  for (std::string_view rest(message.data(), message.size()); !rest.empty();) {
    const std::string_view part = rest.substr(0, rest.find('`'));
    text += CallName::of(part);
    rest.remove_prefix(std::min(part.size() + 1, rest.size()));
  }
  throw Error(kind, fmt::vformat(text, values));
}

}  // namespace raddle::detail
