#pragma once

#include <fmt/core.h>

#include "raddle/error.hpp"

namespace raddle::detail {

/// Throws an Error whose message starts with "gemm: ". Out of line, so that the checks around it stay small.
template <Error::Kind kKind = Error::Kind::invalid_argument, class... Values>
[[noreturn, gnu::cold, gnu::noinline]] void refuse_gemm(fmt::format_string<const Values&...> message,
                                                        const Values&... values) {
  throw Error(kKind, "gemm: " + fmt::format(message, values...));
}

}  // namespace raddle::detail
