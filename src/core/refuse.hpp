// Refusals, in the words of the function that the user called.
#pragma once

#include <fmt/format.h>
#include <algorithm>
#include <span>
#include <string>
#include <string_view>

#include "raddle/error.hpp"

namespace raddle::detail {

/// A binding's name for one of the C++ API's arguments.
struct Alias {
  const char* ours;
  const char* theirs;
};

/// Names the public function that this thread is in, for as long as it lives. The outermost is the one that the user
/// called.
class CallName {
 public:
  explicit CallName(const char* name, std::span<const Alias> aliases = {}) : name_(name), aliases_(aliases) {
    if (outermost_ == nullptr) outermost_ = this;
  }
  CallName(const CallName&) = delete;
  CallName& operator=(const CallName&) = delete;
  ~CallName() {
    if (outermost_ == this) outermost_ = nullptr;
  }

  static const char* get() { return outermost_ != nullptr ? outermost_->name_ : "raddle"; }
  static std::string_view of(std::string_view argument);

 private:
  static inline thread_local const CallName* outermost_ = nullptr;
  const char* name_;
  std::span<const Alias> aliases_;
};

/// An argument's name, which is formatted as the caller knows it. So is one in a message, between backticks.
struct Name {
  Name(const char* name) : text(name) {}  // NOLINT(google-explicit-constructor)
  const char* text;
};

[[noreturn]] void throw_refusal(Error::Kind kind, fmt::string_view message, fmt::format_args values);

/// Out of line, so that the checks around it stay small.
template <Error::Kind kKind = Error::Kind::invalid_argument, class... Values>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(fmt::format_string<const Values&...> message,
                                                   const Values&... values) {
  throw_refusal(kKind, message, fmt::make_format_args(values...));
}

}  // namespace raddle::detail

template <>
struct fmt::formatter<raddle::detail::Name> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(raddle::detail::Name name, format_context& context) {
    const std::string_view text = raddle::detail::CallName::of(name.text);
    return std::copy(text.begin(), text.end(), context.out());
  }
};
