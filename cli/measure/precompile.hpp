// Fills the disk cache on all cores, and tells how each kernel compiled.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "src/internal/host.hpp"

namespace raddle::detail::cli {

/// Collects kernels and builds each once.
class Precompiler {
 public:
  void add(KernelSource source);
  void add(const KernelConfig& kernel);
  void add(const Plan& plan);

  struct Built {
    std::string name;
    cuda::Diagnosis diagnosis;

    [[nodiscard]] bool compiled() const { return diagnosis.registers != 0 || diagnosis.faults.empty(); }
  };

  /// Builds what was added since the last time.
  std::vector<Built> build();
  /// Likewise, but throws Error (failed) with the compiler's message if a kernel does not compile.
  std::vector<Built> build_or_throw();

 private:
  std::set<std::string> known_;
  std::vector<KernelSource> waiting_;
};

}  // namespace raddle::detail::cli
