#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "raddle/error.hpp"

namespace raddle::detail {

/// Throws an Error whose message starts with "gemm: ". Out of line, so that the checks around it stay small.
template <Error::Kind kKind = Error::Kind::invalid_argument, class... Values>
[[noreturn, gnu::cold, gnu::noinline]] void refuse_gemm(fmt::format_string<const Values&...> message,
                                                        const Values&... values) {
  throw Error(kKind, "gemm: " + fmt::format(message, values...));
}

/// Most checks are the dense product's, whose messages start with its name. This puts `name` in its place.
template <class Work>
auto refusing_as(std::string_view name, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (!message.starts_with("gemm: ")) throw;
    throw Error(error.kind(), std::string(name).append(message.substr(4)));
  }
}

}  // namespace raddle::detail
