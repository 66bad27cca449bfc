// Several sets of the same operands, which calls take in turn so that none finds its own in the cache.
#pragma once

#include "cli/measure/machine.hpp"
#include "cli/workload/views.hpp"

namespace raddle::detail::cli {

struct SetRange {
  int first = 0;
  int count = 1;
};

/// Queues one call on the set with this index.
using Launch = std::function<void(int set)>;

/// How many sets it takes before a set has left a cache of `cache_bytes` by its next turn.
int sets_to_rotate(std::size_t set_bytes, std::size_t cache_bytes);

inline constexpr i64 kSetAlignment = 1024;

/// Room for a packed view in each set, without memory as yet. An absent view needs none.
Copies copies_of(const std::optional<ConstView>& view);
std::size_t ld_bytes(const Copies& copies);
std::byte* address_of(const Copies& copies, int set);
/// Gives every copy these values from the host.
void write_copies(Machine& machine, const Copies& copies, const void* values);

/// A matrix's contiguous extent, and its other one.
std::pair<i64, i64> memory_extents(const std::optional<ConstView>& view);

/// What is wrong with a result, if anything is.
using Verdict = std::optional<std::string>;

/// The memory of a workload of any operation, and all that measuring needs to know of it.
class Sets {
 public:
  virtual ~Sets() = default;

  /// The workload's calls with these options, on the machine's stream and with its workspace.
  [[nodiscard]] virtual Launch launch(Options options) const = 0;
  /// Fills the workspace, and the results of `sets`, with NaN, runs `work`, and compares those results with a
  /// reference.
  [[nodiscard]] virtual Verdict verify(const Work& work, SetRange sets) const = 0;

  [[nodiscard]] Machine& machine() const { return machine_; }
  [[nodiscard]] SetRange all_sets() const { return {0, count_}; }

 protected:
  Sets(Machine& machine, std::size_t workspace_bytes) : machine_(machine), workspace_bytes_(workspace_bytes) {}

  /// Gives each array a copy in every set, adds the workspace, and returns `extra_bytes` more. It is one allocation, so
  /// that a problem that does not fit fails at once and says what it needs. `idle_bytes` of each set are not read by
  /// the calls, and so push nothing out of the cache.
  std::byte* allocate(const std::vector<Copies*>& arrays, std::size_t extra_bytes, std::size_t idle_bytes = 0);

  /// Fills the array with NaN in those sets.
  void poison(const Copies& array, SetRange sets) const;
  void poison_workspace() const { machine_.poison(workspace_, workspace_bytes_); }
  [[nodiscard]] Options with_stream_and_workspace(Options options) const;

 private:
  Machine& machine_;
  int count_ = 1;
  Memory memory_;
  std::byte* workspace_ = nullptr;
  std::size_t workspace_bytes_;
};

/// Operands for a GEMM, else CallOperands. Without a reference they cannot verify.
std::unique_ptr<Sets> make_operands(Machine& machine, const Workload& workload, std::size_t workspace_bytes,
                                    bool with_reference = true);

}  // namespace raddle::detail::cli
