// The Hopper kernel's ways of sparing memory traffic and latency, none of which may change a result.
#include "src/backend/run.hpp"
#include "src/ops/gemm/lower.hpp"
#include "src/ops/gemm/problem/validate.hpp"
#include "tests/contract/target.hpp"

namespace raddle::test {
namespace {

class Pacing : public OnTarget {};
std::vector<Target> paced(Device device) { return {{device, "cooperative", "cooperative_128x256x64_2x1*_ab_"}}; }
RADDLE_ON(Sim, Pacing, paced(Device::sim()));
RADDLE_ON(Cuda, Pacing, paced(Device::cuda()));

// The planner paces only launches that are too long to simulate. Where the last wave is not full, periods that go on
// into it make its blocks give up.
TEST_P(Pacing, BlocksFinishWhetherOrNotTheOthersKeepUp) {
  for (const detail::u32 periods : {4U, 100U}) {
    Trial call = trial({.m = 1100, .n = 64, .k = 1100, .options = {.sm_limit = 4, .schedule = {Split::none}}});
    detail::Assembly assembly = call.assembly();
    assembly.gemm.value().hints.paced_periods = periods;
    call.upload();
    detail::Arguments arguments =
        detail::validate(call.a.view(), call.b.view(), call.d.view(), call.epilogue(), call.spec.options).arguments;
    detail::run(plan_of(assembly), arguments, device(), call.spec.options);
    call.d.download();
    EXPECT_TRUE(call.check()) << periods;
  }
}

class StayingOperand : public OnTarget {};
std::vector<Target> thin(Device device) {
  return {{device, "alone", "pingpong_64x64x64_1x1_s4_w4x1_whole_ab"},
          {device, "multicast", "pingpong_64x64x64_2x1_s4_w4x1_whole_ab"}};
}
RADDLE_ON(Sim, StayingOperand, thin(Device::sim()));
RADDLE_ON(Cuda, StayingOperand, thin(Device::cuda()));

TEST_P(StayingOperand, IsLoadedOnlyOnceWhereEveryLapRepeatsIt) {
  struct Shape {
    std::int64_t m;
    std::int64_t n;
    std::int64_t k;
    std::int64_t batch;
    bool a_stays;
    bool b_stays;
  };
  for (const Shape& shape : {Shape{900, 40, 16, 0, false, true},
                             {900, 64, 72, 0, false, true},
                             {520, 8, 256, 0, false, true},
                             {50, 904, 128, 0, true, false},
                             {900, 40, 192, 0, false, false},
                             {900, 72, 64, 0, false, false},
                             {300, 40, 64, 3, false, false}}) {
    for (const Order order : {Order::column, Order::row}) {
      Trial call = trial({.m = shape.m,
                          .n = shape.n,
                          .k = shape.k,
                          .batch = shape.batch,
                          .b = {.order = order},
                          .options = {.sm_limit = 2}});
      const detail::Hints hints = call.assembly().gemm.value().hints;
      EXPECT_EQ(std::pair(hints.a.stays, hints.b.stays), std::pair(shape.a_stays, shape.b_stays))
          << describe(call.spec);
      EXPECT_TRUE(call.passes());
    }
  }
}

class WholeTiles : public OnTarget {};
std::vector<Target> whole(Device device) {
  return {{device, "narrow", "cooperative_64x8to64x128_1x1_s6_w4x1_whole"},
          {device, "wide", "cooperative_128x200to256x64_1x1_s4_w8x1_whole"}};
}
RADDLE_ON(Sim, WholeTiles, whole(Device::sim()));
RADDLE_ON(Cuda, WholeTiles, whole(Device::cuda()));

TEST_P(WholeTiles, TakeEveryWidthAndRefuseASplit) {
  for (const std::int64_t m : {1, 8, 9, 23, 32, 33, 47, 56, 57, 65, 209, 250, 530}) {
    EXPECT_TRUE(passes(with_addends({.m = m, .n = 136, .k = 264, .c_is_d = true, .options = {.sm_limit = 3}})));
  }
  Trial split = trial({.m = 20, .n = 136, .k = 1024, .options = {.schedule = {Split::serial, 2}}});
  EXPECT_TRUE(split.is_refused(Error::Kind::no_kernel, "only whole tiles"));
}

}  // namespace
}  // namespace raddle::test
