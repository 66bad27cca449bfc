#include "src/jit/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <utility>

#include "raddle/error.hpp"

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

}  // namespace raddle::detail
