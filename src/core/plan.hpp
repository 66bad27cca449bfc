// What every call is lowered to. A plan holds no address, so it serves every call of the same shapes and strides.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "raddle/options.hpp"
#include "src/core/launch.hpp"

namespace raddle::detail {

/// The fields of Options that steer planning.
struct Preferences {
  int sm_limit = 0;
  bool batch_invariant = false;
  std::string kernel{};
  Schedule schedule{};

  friend bool operator==(const Preferences&, const Preferences&) = default;
};

inline Preferences preferences_of(const Options& options) {
  return {options.sm_limit, options.batch_invariant, options.kernel, options.schedule};
}

inline bool is_limited(const Gpu& gpu, int sm_limit) { return sm_limit > 0 && sm_limit < gpu.sms; }

/// For each step that chose its kernel by the number of tokens, a function that lists all that it could have chosen.
/// Steps with the same kernel, N and K have the same list.
using Alternatives =
    std::map<std::tuple<const Kernel*, std::int64_t, std::int64_t>, std::function<std::vector<const Kernel*>()>>;

struct Plan {
  const Gpu* gpu = nullptr;  // null for the cpu back end; Gpus live as long as the process
  int sm_limit = 0;
  std::vector<Operand> operands;  // none is empty
  std::vector<Launch> launches;   // in order
  std::size_t workspace_bytes = 0;

  // For compiling ahead of need.
  Alternatives alternatives;
  std::function<Plan(std::int64_t tokens)> with_tokens;  // the same call for so many, if it has tokens

  // For people.
  std::string summary;
  std::string main_kernel;
  std::function<std::string()> reasons;  // for the choices that it made, if it made any
};

using Plans = std::vector<std::shared_ptr<const Plan>>;

/// Throws Error (failed) unless each launch fits its kernel and the GPU, stays inside the operands and the workspace,
/// and writes no input.
void verify(const Plan& plan);

std::string explain(const Plan& plan);

/// As "1 block" or "2 blocks".
std::string counted(std::int64_t count, const char* noun);

}  // namespace raddle::detail
