// Several sets of the same operands, which calls take in turn so that none finds its own in the cache.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>

#include "cli/measure/machine.hpp"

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

class Sets {
 public:
  [[nodiscard]] Machine& machine() const { return machine_; }
  [[nodiscard]] SetRange all_sets() const { return {0, count_}; }

 protected:
  explicit Sets(Machine& machine) : machine_(machine) {}

  /// Gives each array a copy in every set, and returns `extra_bytes` more. It is one allocation, so that a problem that
  /// does not fit fails at once and says what it needs. `idle_bytes` of each set are not read by the calls, and so push
  /// nothing out of the cache.
  std::byte* allocate(std::initializer_list<Copies*> arrays, std::size_t extra_bytes, std::size_t idle_bytes = 0);

  /// Fills the array with NaN in those sets.
  void poison(const Copies& array, SetRange sets) const;

 private:
  Machine& machine_;
  int count_ = 1;
  Memory memory_;
};

}  // namespace raddle::detail::cli
