#include "src/core/launch.hpp"

#include <cstring>

namespace raddle::detail {

BoundParams::BoundParams(const Launch& launch, const Arguments& arguments, Encode encode) {
  const auto write = [this](std::size_t field, const auto& value) {
    std::memcpy(bytes_.data() + field, static_cast<const void*>(&value), sizeof(value));
  };
  std::memcpy(bytes_.data(), launch.params.data(), launch.params.size());
  for (const auto& [field, place] : launch.pointers) write(field, arguments.address_of(place));
  for (const auto& [field, place] : launch.floats) write(field, static_cast<float>(arguments[place.slot].number));
  for (const auto& [field, place] : launch.doubles) write(field, arguments[place.slot].number);
  for (const Launch::MapBinding& map : launch.maps) {
    const std::byte* const address = arguments.address_of(map.place);
    TensorMapSpec spec = map.spec;
    spec.base = address - reinterpret_cast<std::uintptr_t>(address) % 16;
    write(map.field, encode(spec));
  }
}

}  // namespace raddle::detail
