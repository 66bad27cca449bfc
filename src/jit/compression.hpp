// zlib, which makes a kernel four times smaller. It is opened at run time, so that users of raddle need not link it.
#pragma once

#include <string>

namespace raddle::detail {

/// Both throw Error: `unavailable` without zlib, and `failed` if it does.
std::string compressed(const std::string& bytes);
std::string decompressed(const std::string& bytes);

}  // namespace raddle::detail
