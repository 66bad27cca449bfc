// A shared library opened at run time, so that raddle loads on a machine that lacks it.
#pragma once

#include <cstdint>
#include <string>

namespace raddle::detail {

/// Never closed: CUDA's libraries run threads and exit handlers that would outlive their code.
class SharedLibrary {
 public:
  /// `name` is a path, or a file name for the loader to search for. A failure is not thrown: test the object.
  explicit SharedLibrary(std::string name);

  explicit operator bool() const { return handle_ != nullptr; }
  /// The loader's reason for not opening it.
  [[nodiscard]] const std::string& error() const { return error_; }
  /// The file that the loader chose.
  [[nodiscard]] std::string path() const;

  /// Null if the library lacks the symbol.
  [[nodiscard]] void* find(const char* symbol) const;

  /// Points `function` at the symbol. Throws Error (unavailable) if the library lacks it.
  template <class Function>
  void bind(const char* symbol, Function*& function) const {
    function = reinterpret_cast<Function*>(require(symbol));
  }

 private:
  [[nodiscard]] void* require(const char* symbol) const;

  std::string name_;
  std::string error_;
  void* handle_;
};

/// The value of an environment variable; empty if it is not set, or if the program runs with raised privileges.
std::string environment(const char* name);

/// Likewise as a number, or else `fallback`. Throws Error (invalid_argument) for any other text.
std::uint32_t environment_number(const char* name, std::uint32_t fallback);

}  // namespace raddle::detail
