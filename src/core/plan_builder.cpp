#include "src/core/plan_builder.hpp"

#include <algorithm>

#include "src/core/refuse.hpp"

namespace raddle::detail {
namespace {

constexpr std::int64_t kScratchAlignment = 256;
constexpr double kMostScratchBytes = 0x1p48;

}  // namespace

std::size_t Bindings::checked_offset(const void* field, std::size_t bytes) const {
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(field) - reinterpret_cast<std::uintptr_t>(params_);
  if (offset > bytes_ || bytes > bytes_ - offset) {
    throw Error(Error::Kind::failed, "plan: a field that is bound is no part of its launch's parameters");
  }
  return offset;
}

LaunchShape launch_shape(const Resources& resources, std::int64_t blocks, int cluster, const Gpu& gpu, int sm_limit) {
  return {static_cast<int>(blocks), cluster, resources.threads, resources.shared_bytes,
          gpu.arch >= 90 && !is_limited(gpu, sm_limit)};
}

PlanBuilder::PlanBuilder(const Gpu* gpu, Preferences preferences) : preferences_(std::move(preferences)) {
  plan_.gpu = gpu;
  plan_.sm_limit = preferences_.sm_limit;
}

void PlanBuilder::list(Operand operand) {
  if (operand.axes.empty()) return;
  if (operand.role == Operand::Role::output) check_distinct(operand);
  operand.reach = reach_of(operand.axes).value();
  plan_.operands.push_back(std::move(operand));
}

PlacedMatrix PlanBuilder::input(Slot slot, std::string name, const Matrix& matrix) {
  list({slot, std::move(name), matrix, Operand::Role::input});
  return {{slot}, matrix};
}

PlacedMatrix PlanBuilder::output(Slot slot, std::string name, const Matrix& matrix) {
  list({slot, std::move(name), matrix, Operand::Role::output});
  return {{slot}, matrix};
}

Place PlanBuilder::scratch(std::int64_t bytes) {
  const std::int64_t taken = round_up(bytes, kScratchAlignment);
  if (bytes > 0 && bytes <= room_.lent_bytes) {
    room_.lent_bytes -= taken;
    return std::exchange(room_.lent, room_.lent + taken);
  }
  if (bytes > 0)
    plan_.workspace_bytes = std::max(plan_.workspace_bytes, static_cast<std::size_t>(room_.workspace + bytes));
  return {Slot::kWorkspace, std::exchange(room_.workspace, room_.workspace + taken)};
}

std::int64_t PlanBuilder::lend(const PlacedMatrix& output) {
  const Matrix& matrix = output.matrix;
  if (matrix.empty() || !matrix.base_aligned) return 0;
  // An output's elements are distinct, so they fill a reach that is no larger than they are.
  const std::int64_t bytes = matrix.batch * matrix.rows * matrix.columns * size_of(matrix.dtype);
  const Reach reach = reach_of(matrix).value();
  if (reach.below != 0 || reach.above != bytes) return 0;
  room_.lent = output.place;
  return room_.lent_bytes = bytes;
}

PlacedMatrix PlanBuilder::scratch(DType type, std::int64_t rows, std::int64_t columns, std::int64_t batch) {
  const std::int64_t leading = round_up<std::int64_t>(columns, 16 / size_of(type));
  const double bytes = static_cast<double>(rows * leading) * static_cast<double>(batch) * size_of(type);
  if (bytes > kMostScratchBytes) refuse<Error::Kind::out_of_memory>("it would take {:.0f} bytes of workspace", bytes);
  return {scratch(static_cast<std::int64_t>(bytes)),
          Matrix{type, rows, columns, batch, leading, 1, rows * leading}.canonical()};
}

void PlanBuilder::add(Bindings& launch, const Kernel& kernel, const LaunchShape& shape, std::string purpose) {
  Launch& added = plan_.launches.emplace_back(launch.take());
  added.kernel = &kernel;
  added.shape = shape;
  added.purpose = std::move(purpose);
}

void PlanBuilder::add(Bindings& launch, const Kernel& kernel, std::int64_t items, std::string purpose) {
  const int limit = preferences_.sm_limit;
  const int most = is_limited(gpu(), limit) ? limit : 16 * gpu().sms * resident_blocks(kernel.resources, gpu());
  add(launch, kernel, launch_shape(kernel.resources, std::clamp<std::int64_t>(items, 1, most), 1, gpu(), limit),
      std::move(purpose));
}

void PlanBuilder::add_loops(std::span<const Place> places, const Arguments& defaults,
                            const std::function<void(const Arguments&)>& loops) {
  LaunchBuilder<Arguments> launch;
  launch.params = defaults;
  for (std::size_t slot = 0; slot < places.size(); ++slot) {
    launch.point(launch.params[slot].address, places[slot]);
    launch.bind(launch.params[slot].number, places[slot]);
  }
  add_loops(launch, loops);
}

void PlanBuilder::prepend(const std::function<void()>& add) {
  const std::ptrdiff_t others = std::ssize(plan_.launches);
  add();
  std::rotate(plan_.launches.begin(), plan_.launches.begin() + others, plan_.launches.end());
}

void PlanBuilder::add_alternatives(const Alternatives::key_type& step, const Alternatives::mapped_type& list) {
  plan_.alternatives.try_emplace(step, list);
}

void PlanBuilder::describe(std::string summary, std::string main_kernel, std::function<std::string()> reasons) {
  plan_.summary = std::move(summary);
  plan_.main_kernel = std::move(main_kernel);
  plan_.reasons = std::move(reasons);
}

Plan PlanBuilder::finish() {
  verify(plan_);
  return std::move(plan_);
}

}  // namespace raddle::detail
