// What an operation lowers a call with. One operation composes another by handing its builder to that one's lowering.
#pragma once

#include <utility>

#include "src/core/launch_builder.hpp"
#include "src/core/plan.hpp"

namespace raddle::detail {

/// A launch of `blocks` blocks. Under an SM limit nothing starts early: it would take SMs beside the kernel before it.
LaunchShape launch_shape(const Resources& resources, std::int64_t blocks, int cluster, const Gpu& gpu, int sm_limit);

class PlanBuilder {
  /// Where the next scratch lies.
  struct Room {
    std::int64_t workspace = 0;
    Place lent{};
    std::int64_t lent_bytes = 0;
  };

 public:
  /// Without a `gpu`, the plan is for the cpu back end.
  PlanBuilder(const Gpu* gpu, Preferences preferences);

  [[nodiscard]] bool on_cpu() const { return plan_.gpu == nullptr; }
  [[nodiscard]] const Gpu* gpu_or_null() const { return plan_.gpu; }
  /// Not on the cpu.
  [[nodiscard]] const Gpu& gpu() const { return *plan_.gpu; }
  [[nodiscard]] const Preferences& preferences() const { return preferences_; }
  [[nodiscard]] std::span<const Operand> operands() const { return plan_.operands; }

  /// Lists an operand, unless it is empty. Throws if an output overlaps itself.
  void list(Operand operand);
  PlacedMatrix input(Slot slot, std::string name, const Matrix& matrix);
  PlacedMatrix output(Slot slot, std::string name, const Matrix& matrix);

  /// A part of the workspace, aligned to 256 bytes from its start.
  Place scratch(std::int64_t bytes);
  /// Likewise, for row-major matrices whose rows are aligned to 16 bytes.
  PlacedMatrix scratch(DType type, std::int64_t rows, std::int64_t columns, std::int64_t batch = 1);

  /// Until the scope ends, scratch is taken from `output` where it fits, if that is one block of memory. The caller
  /// writes all of the output afterwards. Returns the bytes that are lent.
  std::int64_t lend(const PlacedMatrix& output);

  /// Gives back the scratch that was taken while it lived, and any output that was lent.
  class Scope {
   public:
    explicit Scope(PlanBuilder& plan) : plan_(plan), room_(plan.room_) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { plan_.room_ = room_; }

   private:
    PlanBuilder& plan_;
    Room room_;
  };

  void add(Bindings& launch, const Kernel& kernel, const LaunchShape& shape, std::string purpose);
  /// For a kernel whose blocks loop over `items`.
  void add(Bindings& launch, const Kernel& kernel, std::int64_t items, std::string purpose);

  /// On the cpu: `loops` is called with the parameters.
  template <class Params, class Loops>
  void add_loops(LaunchBuilder<Params>& launch, const Loops& loops) {
    plan_.launches.push_back(launch.take());
    plan_.launches.back().loops = [loops](const void* params) { loops(*static_cast<const Params*>(params)); };
  }

  /// On the cpu: `loops` is called with arguments of its own, of which slot i is what `places[i]` names. Where that is
  /// nothing, it is as in `defaults`.
  void add_loops(std::span<const Place> places, const Arguments& defaults,
                 const std::function<void(const Arguments&)>& loops);

  /// The launches that `add` adds run before all others. So they may be added once it is known what those need of them.
  void prepend(const std::function<void()>& add);

  /// See Alternatives.
  void add_alternatives(const Alternatives::key_type& step, const Alternatives::mapped_type& list);

  /// For a whole call that has tokens. `resize(op, tokens)` is the same call for so many.
  template <class Op>
  void vary_tokens(const Op& op, Op (*resize)(Op, std::int64_t)) {
    plan_.with_tokens = [op, resize, gpu = plan_.gpu, preferences = preferences_](std::int64_t tokens) {
      PlanBuilder other(gpu, preferences);
      lower(other, resize(op, tokens));
      return other.finish();
    };
  }

  void describe(std::string summary, std::string main_kernel = {}, std::function<std::string()> reasons = {});

  /// The verified plan.
  Plan finish();

 private:
  Plan plan_;
  Preferences preferences_;
  Room room_;
};

}  // namespace raddle::detail
