#pragma once

#include <stdexcept>
#include <string>

namespace raddle {

/// Every refusal and failure. A refusal is thrown before anything is launched, so the outputs are untouched.
class Error : public std::runtime_error {
 public:
  /// Later releases may add kinds.
  enum class Kind {
    invalid_argument,  ///< A shape, stride, pointer or option breaks a rule.
    unsupported_type,  ///< No kernel takes this combination of element types.
    no_kernel,         ///< The forced kernel or schedule does not exist, or cannot run this problem.
    unavailable,       ///< The driver, NVRTC or the host compiler is missing or too old.
    out_of_memory,     ///< The message gives the size.
    /// The driver, a compiler, the plan's verifier or the simulator reported a fault. Outputs may be partly written.
    failed,
  };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  [[nodiscard]] Kind kind() const noexcept { return kind_; }

 private:
  Kind kind_;
};

}  // namespace raddle
