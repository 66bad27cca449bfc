// Takes a kernel out of a whole program, whose host code neither NVRTC nor the simulator could compile.
#pragma once

#include <string>
#include <string_view>

namespace raddle::detail {

/// Whether the text has a main(), a launch with <<<>>>, or a host function that uses CUDA's runtime or the like.
bool has_host_code(std::string_view text);

/// The text with blanks for the declarations that the kernel does not need. Directives and all else keep their places.
std::string needed_by(std::string_view kernel, std::string_view text);

}  // namespace raddle::detail
