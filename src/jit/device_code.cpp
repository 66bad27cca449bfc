#include "src/jit/device_code.hpp"

#include <algorithm>

#include "src/core/refuse.hpp"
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
         is_one_of(word, {"<<<", "chrono", "ostream", "thrust", "torch", "PYBIND11_MODULE", "TORCH_LIBRARY"});
}

bool is_marked_for_device(const Declaration& declaration) {
  return std::ranges::any_of(declaration.mentions, [](std::string_view word) {
    return is_one_of(word, {"__global__", "__device__", "__constant__", "__managed__"});
  });
}

/// A name that the source declares itself is no library's.
bool is_host_code(const Declaration& declaration, const std::vector<Declaration>& all) {
  const auto is_foreign = [&](std::string_view word) {
    return is_hosts_word(word) &&
           std::ranges::none_of(all, [&](const Declaration& any) { return any.names.contains(word); });
  };
  return !is_marked_for_device(declaration) &&
         (declaration.names.contains("main") || std::ranges::any_of(declaration.mentions, is_foreign));
}

bool declares_any(const Declaration& declaration, const Words& words) {
  return std::ranges::any_of(declaration.names, [&](std::string_view name) { return words.contains(name); });
}

/// Host code stays out even if it shares a name with something of the kernel's. So do a launcher that is named after
/// its kernel, and an explicit instantiation, whose template may be host code.
bool stays_out(const Declaration& declaration, const std::vector<Declaration>& all) {
  const bool is_instantiation =
      declaration.tokens.size() > 1 && declaration.tokens[0] == "template" && declaration.tokens[1] != "<";
  const auto is_its_kernel = [&](const Declaration& other) {
    return other.mentions.contains("__global__") && declares_any(declaration, other.names);
  };
  return is_instantiation || is_host_code(declaration, all) ||
         (!is_marked_for_device(declaration) && std::ranges::any_of(all, is_its_kernel));
}

/// The kernel would quietly read such a variable's initial value.
void refuse_variables_that_the_host_fills(std::string_view text, const Words& needed) {
  const std::vector<std::string_view> tokens = tokens_of(text);
  for (std::size_t at = 0; at + 2 < tokens.size(); ++at) {
    if (tokens[at].starts_with("cudaMemcpyToSymbol") && needed.contains(tokens[at + 2])) {
      refuse("the kernel uses {}, which {} fills, but host code never runs: pass that data as a tensor", tokens[at + 2],
             tokens[at]);
    }
  }
}

}  // namespace

bool has_host_code(std::string_view text) {
  const auto declarations = declarations_of(text);
  return declarations &&
         std::ranges::any_of(*declarations, [&](const Declaration& each) { return is_host_code(each, *declarations); });
}

std::string needed_by(std::string_view kernel, std::string_view text) {
  const std::vector<Declaration> all = declarations_of(text).value_or(std::vector<Declaration>());
  const std::vector<std::string_view> name = tokens_of(kernel);
  Words wanted(name.begin(), name.end());
  const auto is_needed = [&](const Declaration& declaration) {
    return (declaration.names.empty() || declares_any(declaration, wanted)) && !stays_out(declaration, all);
  };
  std::vector<Declaration> unneeded = all;
  while (true) {
    const auto needed = std::ranges::find_if(unneeded, is_needed);
    if (needed == unneeded.end()) break;
    wanted.merge(needed->mentions);
    unneeded.erase(needed);
  }
  refuse_variables_that_the_host_fills(text, wanted);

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
