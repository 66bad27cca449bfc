// The device that a command works for, and the plans that the library makes there.
#pragma once

#include "cli/input/sweep.hpp"
#include "cli/measure/precompile.hpp"
#include "cli/measure/sets.hpp"

namespace raddle::detail::cli {

/// One way to run a workload: the options that ask for it, and what the library makes of them.
struct Run {
  Options options;
  std::shared_ptr<const Assembly> assembly;  // of a GEMM
  Plans plans;                               // none if the workload could not be planned

  [[nodiscard]] std::size_t launches() const;
  [[nodiscard]] std::size_t workspace_bytes() const;
  /// A GEMM's multiplying kernel, or "none" if D is empty. Otherwise it is as "3 launches". It is "cpu" on that device.
  [[nodiscard]] std::string kernel() const;
  /// That kernel's launch; null if there is none.
  [[nodiscard]] const GemmLaunch* gemm_launch() const;
  /// All zeros and `automatic` if there is no kernel.
  [[nodiscard]] Schedule schedule() const;
  /// Whether the choice comes from the tuning file.
  [[nodiscard]] bool is_tuned() const;
  /// The kernel and its schedule, for people.
  [[nodiscard]] std::string label() const;
};

class Target {
 public:
  /// `auto` is the GPU if there is one, else the CPU. Prints which device it is. `narrows` is as Choice's; if it
  /// rules out the CPU, `auto` may turn to the simulator.
  static Target for_running(const Flags& flags, bool narrows, bool may_simulate = false);
  /// `auto` is a typical card of --arch, else the GPU, else (saying so on stderr) a typical sm_90.
  static Target for_planning(const Flags& flags, bool narrows = false);

  [[nodiscard]] Device device() const { return device_; }
  /// Sentences on a device that runs.
  [[nodiscard]] const std::string& description() const { return description_; }
  /// Null for the cpu back end.
  [[nodiscard]] const Gpu* gpu() const { return gpu_; }
  /// Throws UsageError for the cpu back end, which `command` cannot serve.
  [[nodiscard]] const Gpu& require_gpu(std::string_view command) const;
  [[nodiscard]] std::unique_ptr<Machine> make_machine(Filling filling = Filling::in_place) const;

  /// Both throw Error if the library refuses the workload. The second is for a GEMM.
  void check(const Workload& workload) const;
  [[nodiscard]] Problem problem(const Workload& workload) const;

  /// The planner's candidates that match any of the patterns, fastest first. Throws Error (no_kernel) if none does.
  [[nodiscard]] std::vector<Candidate> matching(const Workload& workload, const Choice& choice) const;

  /// What the library does when it is left to choose or, given patterns, the fastest match.
  [[nodiscard]] Run best_run(const Workload& workload, const Choice& choice) const;
  [[nodiscard]] Run forced_run(const Workload& workload, const Choice& choice, const Candidate& candidate) const;

  /// On a GPU, adds the plans' kernels and those that verify them.
  void add_kernels(Precompiler& precompiler, const Plans& plans) const;

 private:
  Target(Device device, int arch, const Gpu* gpu) : device_(device), arch_(arch), gpu_(gpu) {}

  [[nodiscard]] Run plan_run(const Workload& workload, Options options) const;

  Device device_;
  int arch_;
  const Gpu* gpu_;
  std::string description_;
};

/// Whether the error says only that the kernel or schedule asked for cannot run this problem.
inline bool is_no_match(const Error& error) { return error.kind() == Error::Kind::no_kernel; }

}  // namespace raddle::detail::cli
