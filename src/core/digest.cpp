#include "src/core/digest.hpp"

#include <fmt/core.h>

#include <bit>
#include <boost/uuid/name_generator_sha1.hpp>

namespace raddle::detail {

Digest& Digest::add(std::string_view piece) {
  // A name-based UUID is the SHA-1 of another UUID and the name.
  const boost::uuids::name_generator_sha1 hash(std::bit_cast<boost::uuids::uuid>(state_));
  state_ = std::bit_cast<decltype(state_)>(hash(piece.data(), piece.size()));
  return *this;
}

std::string Digest::hex() const { return fmt::format("{:016x}{:016x}", state_[0], state_[1]); }

}  // namespace raddle::detail
