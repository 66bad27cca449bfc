// A kernel, as the plans, the compilers and the back ends know it. Its folder under kernels/ describes it.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "src/core/gpu.hpp"

namespace raddle::detail {

/// One translation unit, with one entry point declared through RADDLE_KERNEL.
struct KernelSource {
  std::string name;  // of the entry point
  std::string text;  // may include the embedded headers
  int arch = 90;
  std::string expression{};  // a user's, which the text holds
  /// For NVRTC. Neither is in the cache's key, so the text must decide them.
  std::vector<std::string> options{};
  std::vector<std::string> symbols{};  // names in C++; the log starts with their mangled forms, one on each line
};

/// Compilers report a mistake in a user's expression at its own line and column, in a file of this name.
inline constexpr std::string_view kExpressionFile = "your expression";

/// What a block takes of an SM.
struct Resources {
  int threads = 0;
  int shared_bytes = 0;
  int blocks_per_sm = 1;    // that its registers leave room for
  int least_registers = 0;  // of a thread at launch, if the block would hang with fewer
};

/// How many such blocks an SM of `gpu` holds at once.
int resident_blocks(const Resources& resources, const Gpu& gpu);

/// There is one for each name, and it lives as long as the process.
struct Kernel {
  KernelSource source;
  Resources resources;
};

struct KernelDescription {
  std::string name{};  // a C identifier, which differs wherever the source does
  int arch = 90;
  Resources resources;
  std::string_view header;
  std::string body;         // a statement, such as "clear(params)"
  std::string_view params;  // the type of its one argument
  std::string config{};     // if the body names kConfig: that constant's type and initialiser
  /// Before the header. By default it lists the narrowest WGMMA alone, since each width adds to the compile time.
  std::string macros = "#define RADDLE_EACH_WIDTH(X) X(8, 4, 5, 6, 7, 8, 9, 10)";
  std::string definitions{};  // after the header
  std::string expression{};   // the user's text among those
};

const Kernel& kernel_of(const KernelDescription& description);

/// Source text that initialises an aggregate. A field is a number, an enumerator, or the text of a nested aggregate.
/// Take the fields from a structured binding, so that one that is added and forgotten does not compile.
template <class... Fields>
std::string initialiser(const Fields&... fields) {
  std::string text = "{";
  const auto add = [&text](const auto& field) {
    using Field = std::remove_cvref_t<decltype(field)>;
    if constexpr (std::is_enum_v<Field>) {
      text.append("Enumerator{").append(std::to_string(static_cast<int>(field))).append("}, ");
    } else if constexpr (std::is_arithmetic_v<Field>) {
      text.append(std::to_string(field)).append(sizeof(Field) == 8 ? "UL, " : ", ");
    } else {
      text.append(field).append(", ");
    }
  };
  (add(fields), ...);
  return text += '}';
}

}  // namespace raddle::detail
