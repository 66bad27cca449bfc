#include "src/jit/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <charconv>
#include <cstdlib>
#include <utility>

#include "src/core/refuse.hpp"

namespace raddle::detail {

SharedLibrary::SharedLibrary(std::string name)
    : name_(std::move(name)), handle_(dlopen(name_.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (handle_ != nullptr) return;
  const char* reason = dlerror();
  error_ = reason != nullptr ? reason : name_ + ": cannot be opened";
}

std::string SharedLibrary::path() const {
  link_map* map = nullptr;
  return handle_ != nullptr && dlinfo(handle_, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : name_;
}

void* SharedLibrary::find(const char* symbol) const { return handle_ != nullptr ? dlsym(handle_, symbol) : nullptr; }

void* SharedLibrary::require(const char* symbol) const {
  if (void* address = find(symbol)) return address;
  throw Error(Error::Kind::unavailable, handle_ != nullptr ? path() + " has no function " + symbol : error_);
}

std::string environment(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

std::uint32_t environment_number(const char* name, std::uint32_t fallback) {
  const std::string text = environment(name);
  if (text.empty()) return fallback;
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size()) {
    refuse("{} is '{:.40}', but it must be a whole number from 0 to {}", name, text, UINT32_MAX);
  }
  return number;
}

}  // namespace raddle::detail
