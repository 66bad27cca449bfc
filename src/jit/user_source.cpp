#include "src/jit/user_source.hpp"

#include <algorithm>

#include "src/core/refuse.hpp"
#include "src/jit/device_code.hpp"
#include "src/jit/tokens.hpp"

namespace raddle::detail {
namespace {

/// The file in which the compilers meet the kernel's name.
constexpr std::string_view kNameFile = "the kernel's name";

/// Both compilers have read what a kernel can use of these before they come to the user's text.
bool is_implied(std::string_view header) {
  return is_one_of(header,
                   {"assert.h", "cassert", "cuda.h", "cuda_runtime.h", "cuda_runtime_api.h", "device_functions.h",
                    "device_launch_parameters.h", "vector_functions.h", "vector_types.h"});
}

/// NVRTC has no standard library. kernels/lib/cuda/nvrtc.cuh stands in for a little of it.
bool is_standard(std::string_view header) {
  if (!header.empty() && header.find_first_of("./") == std::string_view::npos) return true;  // C++'s have no suffix
  return is_one_of(header,
                   {"float.h", "limits.h", "math.h", "stddef.h", "stdint.h", "stdio.h", "stdlib.h", "string.h"});
}

/// Only host code, which neither compiler sees, has a use for it.
bool is_for_host_code(std::string_view header) {
  return is_one_of(header.substr(0, header.find('/') + 1),
                   {"ATen/", "c10/", "nvtx3/", "pybind11/", "sys/", "thrust/", "torch/"}) ||
         is_one_of(header, {"cublasLt.h", "cublas_v2.h", "cuda_profiler_api.h", "cudnn.h", "curand.h", "helper_cuda.h",
                            "helper_functions.h", "helper_image.h", "helper_string.h", "helper_timer.h", "omp.h",
                            "time.h", "unistd.h"});
}

/// The name of the simulator's own version of one of CUDA's headers, or nothing.
std::string_view twin_of(std::string_view header) {
  if (header.starts_with("cooperative_groups")) return "cooperative_groups";
  return is_one_of(header, {"cuda_fp16.h", "cuda_bf16.h"}) ? header.substr(0, header.find('.')) : "";
}

/// The simulator skips such a header, so that a source may include one that its kernel does not use.
bool has_no_twin(std::string_view header) {
  const bool is_cudas =
      is_one_of(header, {"mma.h", "curand_kernel.h"}) || header.starts_with("cuda") || header.starts_with("cub/");
  return is_cudas && !is_implied(header) && !is_for_host_code(header) && twin_of(header).empty();
}

struct Include {
  std::string_view header;
  std::size_t tokens = 0;  // of the directive; 0 if there is none
};

Include include_at(Tokens tokens) {
  if (tokens.size() < 3 || tokens[0] != "#" || tokens[1] != "include") return {};
  if (tokens[2].starts_with('"')) return {tokens[2].substr(1, tokens[2].size() - 2), 3};
  const auto close = std::ranges::find_if(tokens.subspan(2), [](std::string_view token) {
    return is_one_of(token, {">", "#", ";"});
  });
  if (tokens[2] != "<" || close == tokens.end() || *close != ">") return {};
  return {{tokens[2].end(), close->begin()}, static_cast<std::size_t>(close - tokens.begin()) + 1};
}

/// The first header that the text includes and the simulator lacks, or nothing.
std::string_view lacking_header(std::string_view text) {
  const std::vector<std::string_view> tokens = tokens_of(text);
  for (Tokens rest = tokens; !rest.empty(); rest = rest.subspan(1)) {
    if (const std::string_view header = include_at(rest).header; has_no_twin(header)) return header;
  }
  return {};
}

/// New text for the first `tokens` of those at hand.
struct Edit {
  std::size_t tokens = 0;
  std::string text{};
};

Edit edit_for_nvrtc(Tokens tokens) {
  const auto [header, count] = include_at(tokens);
  return {is_implied(header) || is_standard(header) || is_for_host_code(header) ? count : 0};
}

Edit edit_for_host(Tokens tokens) {
  if (const auto [header, count] = include_at(tokens); count != 0) {
    if (header == "mma.h") return {count, "namespace nvcuda::wmma {}"};  // for a using-directive
    if (is_implied(header) || is_for_host_code(header) || header == "math_constants.h" || has_no_twin(header)) {
      return {count};
    }
    const std::string_view twin = twin_of(header);
    if (twin.empty()) return {count, fmt::format("#include <{}>", header)};
    return {count, fmt::format("#include \"kernels/lib/cuda/host/{}.cuh\"", twin)};
  }
  // A thread that returns is let off later barriers. One that only skips a barrier is not.
  if (tokens.size() > 1 && tokens[0] == "return" && tokens[1] == ";") return {2, "RADDLE_RETURN()"};
  // To raddle's headers and the C library's, `__CUDACC__` means a compiler for the GPU.
  if (tokens[0] == "__CUDACC__") return {1, "RADDLE_CUDACC"};
  // `__shared__` is a specifier to the host compiler, and no standard attribute may follow one.
  if (tokens.size() > 1 && tokens[0] == "__shared__" && tokens[1] == "alignas") return {2, "__shared__ RADDLE_ALIGNAS"};
  if (!is_one_of(tokens[0], {"asm", "__asm", "__asm__"}) || tokens.size() < 5) return {};
  const std::size_t open = tokens[1] == "(" ? 1 : 2;
  const bool is_empty = tokens[open + 1] == "\"\"" && !tokens[open + 2].starts_with('"');
  return {open, is_empty ? "RADDLE_EMPTY_ASM" : "RADDLE_ASM"};
}

std::string edited(std::string_view text, Edit (*edit_at)(Tokens)) {
  const std::vector<std::string_view> all = tokens_of(text);
  std::string result;
  const char* copied = text.begin();
  for (Tokens rest = all; !rest.empty();) {
    const Edit edit = edit_at(rest);
    if (edit.tokens != 0) {
      const std::string_view old(rest[0].begin(), rest[edit.tokens - 1].end());
      result.append(copied, old.begin()).append(edit.text);
      for (std::size_t at = old.find('\n'); at != std::string_view::npos; at = old.find('\n', at + 1)) {
        result += old[at - 1] == '\\' ? "\\\n" : "\n";
      }
      copied = old.end();
    }
    rest = rest.subspan(std::max<std::size_t>(edit.tokens, 1));
  }
  return result.append(copied, text.end());
}

/// The name without its namespaces and template arguments.
std::string identifier_of(std::string_view name) {
  const std::vector<std::string_view> tokens = tokens_of(name.substr(0, name.find('<')));
  return tokens.empty() ? "" : std::string(tokens.back());
}

/// A source that the compiler could take whole stays whole, so that it hears of errors anywhere in it.
std::string unit_of(const UserSource& source, Compiler compiler, std::string_view prologue, std::string_view ending) {
  const bool is_host = compiler == Compiler::host;
  const bool is_cut = has_host_code(source.text) || (is_host && !lacking_header(source.text).empty());
  const std::string text =
      edited(is_cut ? needed_by(source.name, source.text) : source.text, is_host ? edit_for_host : edit_for_nvrtc);
  return fmt::format("{}\n#line 1 \"{}\"\n{}\n\n#line 1 \"{}\"\n{}\n", prologue, source.file, text, kNameFile, ending);
}

/// NVRTC writes a place as FILE(LINE).
std::string with_colons(std::string_view log) {
  std::string text(log);
  for (std::size_t close = text.find("): "); close != std::string::npos; close = text.find("): ", close + 1)) {
    const std::size_t open = text.find_last_not_of("0123456789", close - 1);
    if (open != std::string::npos && open + 1 < close && text[open] == '(') text.erase(close, 1)[open] = ':';
  }
  return text;
}

}  // namespace

UserSource checked_source(std::string text, std::string name, std::string file) {
  const std::string identifier = identifier_of(name);
  const auto may_stand_in_name = [](char c) {
    return is_word_character(c) || std::string_view(":<>, *+-()").find(c) != std::string_view::npos;
  };
  if (identifier.empty() || !std::ranges::all_of(identifier, is_word_character) ||
      !std::ranges::all_of(name, may_stand_in_name)) {
    refuse("name is '{:.200}', but it must name a function, as in 'scale' or 'scale<float, 4>'", name);
  }
  if (file.empty()) file = identifier + ".cu";
  if (std::ranges::any_of(file, [](unsigned char c) { return c < ' ' || c == '"' || c == '\\' || c == '/'; })) {
    refuse("file is '{:.200}', but it must be a file's name without its folder, quotes or control characters", file);
  }
  if (text.find('\0') != std::string::npos) refuse("source has a NUL character, but it must be text");
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);  // a byte order mark counts only at a file's start
  return {std::move(text), std::move(name), std::move(file)};
}

KernelSource source_for_nvrtc(const UserSource& source, int arch) {
  const std::string ending = fmt::format("using RaddleCodes = decltype(::raddle::detail::codes_of(&{}));", source.name);
  KernelSource unit{identifier_of(source.name),
                    unit_of(source, Compiler::nvrtc, "#include \"kernels/lib/cuda/nvrtc.cuh\"", ending), arch};
  unit.symbols = {source.name, "raddle::detail::signature<RaddleCodes>"};
  return unit;
}

KernelSource source_for_host(const UserSource& source, int arch) {
  std::string ending = fmt::format(
      "extern \"C\" __attribute__((visibility(\"default\"))) constinit const raddle_user_entry raddle_entry = "
      "raddle_entry_of<&{}>;",
      source.name);
  if (source.name.find('<') == std::string::npos) {  // GCC does not tell the attributes of a template's instance
    ending +=
        fmt::format("\nstatic_assert(__builtin_has_attribute({}, flatten), \"it is not __global__\");", source.name);
  }
  // The kernel's library includes the hooks too, so a change of them must change its key in the cache.
  const std::string prologue = fmt::format(
      "#include \"kernels/lib/cuda/host/cuda.cuh\"\n#define __CUDA_ARCH__ {}0\n"
      "#if 0\n#include \"kernels/lib/cuda/host/hooks.cuh\"\n#endif",
      arch);
  return {identifier_of(source.name), unit_of(source, Compiler::host, prologue, ending), arch};
}

std::vector<DeclaredParameter> declared_parameters(const UserSource& source) {
  const std::string text = needed_by(source.name, source.text);  // a launcher may have the kernel's name
  const std::vector<std::string_view> tokens = tokens_of(text);
  const std::string identifier = identifier_of(source.name);
  const std::array<std::string_view, 2> opening{identifier, "("};
  std::vector<DeclaredParameter> parameters(1);
  int depth = 0;
  for (auto token = std::ranges::search(tokens, opening).end(); token != tokens.end(); ++token) {
    if (*token == ")" && depth == 0) return parameters;
    if (is_one_of(*token, {"(", "<", "["})) ++depth;
    if (is_one_of(*token, {")", ">", "]"})) --depth;
    if (depth != 0) continue;
    if (*token == ",") parameters.emplace_back();
    if (*token == "__grid_constant__") parameters.back().is_grid_constant = true;
    if (is_word_character(token->front()) && token[-1] != "=") parameters.back().name = *token;
  }
  return {};
}

void refuse_compilation(const UserSource& source, Compiler compiler, std::string_view log) {
  const std::string text = compiler == Compiler::nvrtc ? with_colons(log) : std::string(log);
  const std::size_t first_error = text.find(": error");
  if (first_error != std::string::npos && text.substr(text.rfind('\n', first_error) + 1).starts_with(kNameFile)) {
    refuse("{} must have one __global__ function '{}', but it does not:\n{:.1000}", source.file, source.name, text);
  }
  if (compiler == Compiler::nvrtc) refuse("{} does not compile:\n{:.4000}", source.file, text);
  if (const std::string_view header = lacking_header(source.text); !header.empty()) {
    refuse("{} does not compile for the simulator, which has nothing of <{}>:\n{:.4000}", source.file, header, text);
  }
  refuse("{} does not compile for the simulator:\n{:.4000}", source.file, text);
}

}  // namespace raddle::detail
