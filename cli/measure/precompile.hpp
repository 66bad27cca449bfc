// Fills the disk cache on all cores, and tells how each kernel compiled.
#pragma once

#include <map>

#include "src/internal/host.hpp"

namespace raddle::detail::cli {

/// Collects kernels and builds each once.
class Precompiler {
 public:
  void add(const KernelSource& source);
  void add(const Plans& plans);

  /// Builds what was added since the last time.
  void build();

  /// Blank for a kernel that was not built.
  [[nodiscard]] cuda::Diagnosis diagnosis(const std::string& name) const;
  /// The compiler's message, if one of their kernels did not compile.
  [[nodiscard]] std::optional<std::string> failure(const Plans& plans) const;

 private:
  std::map<std::string, cuda::Diagnosis> known_;
  std::vector<KernelSource> waiting_;
};

}  // namespace raddle::detail::cli
