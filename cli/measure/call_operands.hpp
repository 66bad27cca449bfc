// The memory of a workload that is no GEMM: whatever arrays its calls ask for, and what their results should hold.
#pragma once

#include "cli/measure/sets.hpp"

namespace raddle::detail::cli {

/// A layer's reference is the cpu back end, so there it has none.
inline bool has_reference(const Workload& workload, Device device) {
  return !workload.is_layer() || device != Device::cpu();
}

class CallOperands : public Sets {
 public:
  CallOperands(Machine& machine, const Workload& workload, std::size_t workspace_bytes, bool with_reference = true);

  [[nodiscard]] Launch launch(Options given) const override;
  /// A move must get every bit right.
  [[nodiscard]] Verdict verify(const Work& work, SetRange sets) const override;

  /// The array that the calls ask for in this place.
  [[nodiscard]] View view(std::size_t place, int set) const;

 private:
  struct Array : SketchedArray {
    Copies copies{};
    Memory expected{};  // of a result, on the host
  };

  void fill(const Array& array, u64 seed) const;
  void compute_expected();
  /// On the host.
  [[nodiscard]] Memory contents(const Array& array, int set) const;

  Workload workload_;
  std::vector<Array> arrays_;
};

}  // namespace raddle::detail::cli
