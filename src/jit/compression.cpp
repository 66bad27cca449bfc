// Compressed bytes begin with their own length before compression, and a space.
#include "src/jit/compression.hpp"

#include <string_view>

#include "src/core/refuse.hpp"
#include "src/jit/shared_library.hpp"

namespace raddle::detail {
namespace {

/// `function` is compress or uncompress, and `room` is enough for its result.
std::string call_zlib(const char* function, std::string_view input, unsigned long room) {
  static const auto& zlib = *new SharedLibrary("libz.so.1");
  int (*call)(char* output, unsigned long* output_bytes, const char* input, unsigned long input_bytes) = nullptr;
  zlib.bind(function, call);
  std::string output(room, '\0');
  if (const int code = call(output.data(), &room, input.data(), input.size()); code != 0) {
    refuse<Error::Kind::failed>("zlib's {} failed with code {}", function, code);
  }
  output.resize(room);
  return output;
}

}  // namespace

std::string compressed(const std::string& bytes) {
  return std::to_string(bytes.size()) + ' ' + call_zlib("compress", bytes, 2 * bytes.size() + 64);
}

std::string decompressed(const std::string& bytes) {
  return call_zlib("uncompress", std::string_view(bytes).substr(bytes.find(' ') + 1), std::stoul(bytes));
}

}  // namespace raddle::detail
