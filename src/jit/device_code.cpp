#include "src/jit/device_code.hpp"

#include <algorithm>

#include "src/jit/declarations.hpp"
#include "src/jit/tokens.hpp"

namespace raddle::detail {
namespace {

bool is_hosts_word(std::string_view word) {
  const auto is_of_library = [&](std::string_view prefix) {
    return word.starts_with(prefix) && word.size() > prefix.size() && word[prefix.size()] >= 'A' &&
           word[prefix.size()] <= 'Z';
  };
  return is_of_library("cuda") || is_of_library("cublas") ||
         is_one_of(word, {"<<<", "chrono", "cout", "ostream", "thrust", "torch", "PYBIND11_MODULE", "TORCH_LIBRARY"});
}

bool is_host_code(const Declaration& declaration) {
  const auto is_devices_word = [](std::string_view word) {
    return is_one_of(word, {"__global__", "__device__", "__constant__", "__managed__"});
  };
  return std::ranges::none_of(declaration.mentions, is_devices_word) &&
         (declaration.names.contains("main") || std::ranges::any_of(declaration.mentions, is_hosts_word));
}

}  // namespace

bool has_host_code(std::string_view text) {
  const auto declarations = declarations_of(text);
  return declarations && std::ranges::any_of(*declarations, is_host_code);
}

std::string needed_by(std::string_view kernel, std::string_view text) {
  std::vector<Declaration> unneeded = declarations_of(text).value_or(std::vector<Declaration>());
  const std::vector<std::string_view> name = tokens_of(kernel);
  Words wanted(name.begin(), name.end());
  // Host code stays out even if it shares a name with something of the kernel's.
  const auto is_needed = [&](const Declaration& declaration) {
    const auto is_wanted = [&](std::string_view word) { return wanted.contains(word); };
    return (declaration.names.empty() || std::ranges::any_of(declaration.names, is_wanted)) &&
           !is_host_code(declaration);
  };
  while (true) {
    const auto needed = std::ranges::find_if(unneeded, is_needed);
    if (needed == unneeded.end()) break;
    wanted.merge(needed->mentions);
    unneeded.erase(needed);
  }

  std::string result(text);
  for (const Declaration& declaration : unneeded) {
    for (const std::string_view token : declaration.tokens) {
      std::ranges::transform(token, result.begin() + (token.data() - text.data()),
                             [](char c) { return c == '\n' ? c : ' '; });
    }
  }
  return result;
}

}  // namespace raddle::detail
