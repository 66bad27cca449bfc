// A user's kernel, built for the host so that it calls the simulator at every load and store.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "kernels/lib/cuda/host/interface.cuh"
#include "src/jit/user_source.hpp"

namespace raddle::detail::sim {

/// Of a thread's local variables. A fibre's stack has room for twice that, and for the simulator's own calls.
inline constexpr int kMostLocalBytes = 32 << 10;

struct SourceLine {
  std::string file;
  int line = 0;

  friend auto operator<=>(const SourceLine&, const SourceLine&) = default;
};

/// A static `__shared__` variable.
struct SharedVariable {
  std::string name;
  u32 offset = 0;
  u32 bytes = 0;
  /// The host compiler adds one to each variable of a class type, and runs the constructor unless it is set. Unwritten
  /// shared memory reads as set, so no constructor runs, as on the GPU.
  bool is_guard = false;
};

class UserLibrary {
 public:
  /// It is built once, through the disk cache, and stays loaded. Throws Error: `invalid_argument` with the compiler's
  /// output if the source does not compile, and `unavailable` if it needs what the simulator or the machine lacks.
  static const UserLibrary& of(const UserSource& source, int arch);

  [[nodiscard]] const UserEntry& entry() const { return *entry_; }
  [[nodiscard]] const std::vector<SharedVariable>& variables() const { return variables_; }
  /// Null between variables and after them.
  [[nodiscard]] const SharedVariable* variable_at(u32 offset) const;
  /// As "byte 12 of the shared variable tile". A stray byte is named from the nearest variable before it.
  [[nodiscard]] std::string name_of(u32 offset) const;
  [[nodiscard]] u32 dynamic_offset() const { return dynamic_offset_; }

  /// For code that was inlined from a header, the line is that of the user's call.
  [[nodiscard]] std::vector<SourceLine> lines_of(const std::vector<Site>& sites) const;

 private:
  UserLibrary(const KernelSource& source, const UserSource& original);

  void look_up(const std::vector<const char*>& addresses) const;

  std::string file_;  // the shared library's bytes
  const UserEntry* entry_;
  std::vector<SharedVariable> variables_;
  u32 dynamic_offset_ = 0;
  mutable std::mutex looking_up_;
  mutable std::map<const char*, SourceLine> lines_;  // by address
};

}  // namespace raddle::detail::sim
