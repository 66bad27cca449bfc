// What `profile` is asked to run: the sweep of its command line, or that of each row of a test list.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "cli/commands/commands.hpp"
#include "cli/commands/target.hpp"
#include "cli/input/sweep.hpp"
#include "cli/input/testlist.hpp"

namespace raddle::detail::cli {

struct Request {
  ProblemFlags flags;
  std::vector<Sweep> sweeps;  // not empty; they share their problems' numbers

  /// The longest sweep's.
  [[nodiscard]] std::size_t size() const;
};

/// Two steps, because the flags choose the device, and a CUTLASS kernel's equivalent depends on that.
class Requests {
 public:
  /// Throws UsageError. `flags` must outlive this.
  explicit Requests(const Flags& flags);

  /// As Sweep's.
  [[nodiscard]] bool narrows() const;
  /// At least one, and all of one operation. Throws UsageError.
  [[nodiscard]] std::vector<Request> on(const Target& target) const;

 private:
  void for_each(const Testlist::Use& use) const;

  const Flags& flags_;
  std::optional<Testlist> testlist_;
  std::vector<Sweep> plain_;
};

}  // namespace raddle::detail::cli
