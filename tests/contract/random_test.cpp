// Seeded random shapes, strides, offsets and configs. The inputs are integers, so every back end must be exact.
#include <random>

#include "kernels/gemm/names.hpp"
#include "src/ops/gemm/planner/planner.hpp"
#include "tests/contract/target.hpp"

namespace raddle::test {
namespace {

class Dice {
 public:
  explicit Dice(unsigned seed) : random_(seed) {}

  int between(int low, int high) { return low + static_cast<int>(random_() % static_cast<unsigned>(high - low + 1)); }
  bool one_in(int count) { return between(1, count) == 1; }

  template <class T>
  T pick(const std::vector<T>& values) {
    return values[random_() % values.size()];
  }

  /// Tiny, next to a multiple of 64, or anything.
  int extent(int least, int most) {
    const int any = between(least, most);
    return std::clamp(pick<int>({between(0, 9), any / 64 * 64 + between(-1, 1), any, any}), least, most);
  }

  /// Leaves the type and the order as they are.
  void scatter(Storage& storage, bool written) {
    const auto step = [&] { return one_in(5) ? pick<int>({-2, -1, 2, written ? 3 : 0}) : 1; };
    storage.shared = !written && one_in(4);
    storage.batch_step = step();
    if (one_in(2)) return;
    storage.offset = between(0, 9);
    storage.step = step();
    storage.line_step = step();
    storage.packed = one_in(2);
  }

  Storage storage(DType type, bool written = false) {
    Storage result{type, pick<Order>({Order::row, Order::column})};
    scatter(result, written);
    return result;
  }

  Case any_case() {
    Case spec{.m = extent(1, 300), .n = extent(1, 300), .k = extent(0, 400), .batch = pick<int>({0, 0, 1, 2})};
    const auto input = pick<DType>({DType::f16, DType::bf16, DType::bf16, DType::f32, DType::i8});
    const bool whole = input == DType::i8 && one_in(2);
    const auto output = [&] { return whole ? DType::i32 : pick<DType>({DType::f16, DType::bf16, DType::f32}); };
    spec.a = storage(input);
    spec.b = storage(input);
    spec.d = storage(output(), true);
    spec.alpha = pick<float>({1, -1, 0.5, 0.125});
    if (one_in(2)) {
      spec.beta = pick<float>({0, 1, -2, 0.5});
      spec.c_is_d = one_in(3);
      if (!spec.c_is_d) spec.c = storage(output());
    }
    if (one_in(2)) spec.bias = storage(output());
    spec.scalars_on_device = one_in(2);
    spec.activation = one_in(3) ? Activation::relu : Activation::none;
    spec.options.allow_tf32 = !one_in(3);
    spec.options.sm_limit = pick<int>({0, 0, 3, 4, 7});
    spec.seed = static_cast<unsigned>(random_());
    return spec;
  }

  /// Forces one of the planner's candidates, in any raster.
  void choose_config(Trial& call) {
    call.spec.options.schedule = {};
    const auto assembly = call.assembly();
    if (assembly.gpu == nullptr) return;
    const detail::Candidate choice = pick(detail::candidates(assembly.problem, *assembly.gpu, assembly.preferences));
    call.spec.options.kernel = detail::kernel_name(choice.kernel);
    call.spec.options.schedule = {choice.schedule.split, choice.schedule.slices,
                                  pick<Raster>({Raster::along_m, Raster::along_n}), between(1, 4)};
  }

 private:
  std::mt19937 random_;
};

class RandomShapes : public OnTarget {};
RADDLE_ON_EVERY_TARGET(RandomShapes);

// Many problems on the few kernels that the other tests have built.
TEST_P(RandomShapes, AreExact) {
  Dice dice(2024);
  for (int round = 0; round < (on(Device::sim()) ? 16 : 100); ++round) {
    Case spec{
        .m = dice.extent(2, 300), .n = dice.extent(2, 300), .k = dice.extent(2, 400), .batch = dice.between(0, 2)};
    dice.scatter(spec.a, false);
    dice.scatter(spec.b, false);
    for (Storage* storage : {&spec.a, &spec.b}) storage->line_step += storage->line_step == 0 ? 1 : 0;
    spec.options.sm_limit = dice.pick<int>({0, 2, 3, 5});
    Trial call = trial(spec);
    dice.choose_config(call);
    ASSERT_TRUE(call.passes()) << "round " << round;
  }
}

using DeviceAndSeed = std::tuple<Device::Kind, unsigned>;

class RandomConfigs : public testing::TestWithParam<DeviceAndSeed> {};

auto seeds(Device::Kind kind, unsigned count) {
  return testing::Combine(testing::Values(kind), testing::Range(0U, count));
}
INSTANTIATE_TEST_SUITE_P(Cpu, RandomConfigs, seeds(Device::Kind::cpu, 4));
INSTANTIATE_TEST_SUITE_P(Sim, RandomConfigs, seeds(Device::Kind::sim, 12));
INSTANTIATE_TEST_SUITE_P(Cuda, RandomConfigs, seeds(Device::Kind::cuda, 60));

// A new kernel for each seed, under three schedules. The cpu back end builds nothing, so it takes many more problems.
TEST_P(RandomConfigs, AreExact) {
  const auto [kind, seed] = GetParam();
  if (kind == Device::Kind::cuda && cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  Dice dice(seed);
  for (int problem = 0; problem < (kind == Device::Kind::cpu ? 100 : 1); ++problem) {
    Case spec = dice.any_case();
    if (kind != Device::Kind::cpu && seed % 4 == 0) spec.options.kernel = "multistage";  // never offered unasked
    for (int schedule = 0; schedule < (kind == Device::Kind::cpu ? 1 : 3); ++schedule) {
      Trial call({kind, 0}, spec);
      dice.choose_config(call);
      ASSERT_TRUE(call.passes());
      spec.options.kernel = call.spec.options.kernel;
    }
  }
}

}  // namespace
}  // namespace raddle::test
