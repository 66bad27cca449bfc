// Bad input is refused before any launch, with the argument, its value and the rule.
#include <climits>

#include "src/ops/gemm/lower.hpp"
#include "src/ops/gemm/planner/planner.hpp"
#include "tests/contract/target.hpp"

namespace raddle::test {
namespace {

using Kind = Error::Kind;

/// Each test breaks a valid call, which is made whole again after every expectation.
class Refusal : public OnTarget {
 protected:
  void SetUp() override {
    OnTarget::SetUp();
    if (IsSkipped()) return;
    valid.emplace(trial(with_addends({.m = 16, .n = 32, .k = 8, .batch = 2})));
    valid->upload();
    restore();
  }

  testing::AssertionResult refused(std::string_view words, Kind kind = Kind::invalid_argument) {
    testing::AssertionResult result = testing::AssertionFailure() << "the call ran";
    try {
      gemm(a, b, d, epilogue, options);
    } catch (const Error& error) {
      const std::string_view message = error.what();
      result = testing::AssertionResult(error.kind() == kind && message.starts_with("gemm: ") &&
                                        message.find(words) != std::string_view::npos)
               << message;
    }
    restore();
    return valid->d.unchanged() ? result : testing::AssertionFailure() << "D was written";
  }

  testing::AssertionResult unsupported(std::string_view words) { return refused(words, Kind::unsupported_type); }

  std::byte* in_d(int bytes) { return static_cast<std::byte*>(valid->d.view().data) + bytes; }

  std::optional<Trial> valid;
  ConstView a;
  ConstView b;
  View d;
  Epilogue epilogue;
  Options options;

 private:
  void restore() {
    a = valid->a.view();
    b = valid->b.view();
    d = valid->d.view();
    epilogue = valid->epilogue();
    options = {};
  }
};
RADDLE_ON(Cpu, Refusal, unforced(Device::cpu()));
RADDLE_ON(Sim, Refusal, unforced(Device::sim()));
RADDLE_ON(Cuda, Refusal, unforced(Device::cuda()));

TEST_P(Refusal, Shapes) {
  b.shape[1] = 4;
  EXPECT_TRUE(refused("A is 2x16x8 and B is 2x4x32, but A's columns (8) must equal B's rows (4)"));
  a.shape[1] = 15;
  EXPECT_TRUE(refused("D's rows (16) must equal A's rows (15)"));
  b.shape[2] = 1;
  EXPECT_TRUE(refused("D's columns (32) must equal B's columns (1)"));
  a.shape[0] = 3;
  EXPECT_TRUE(refused("A's batch count (3) must be 1 or equal D's (2)"));
  epilogue.c->shape[1] = 1;
  EXPECT_TRUE(refused("C is 2x1x32 and D is 2x16x32"));
  epilogue.bias = ConstView(epilogue.bias->data, DType::f32, {16}, {1}, device());
  EXPECT_TRUE(refused("bias is 16 and D is 2x16x32, but bias must be 32 or 1x32"));
  epilogue.c.reset();
  EXPECT_TRUE(refused("beta is 2, but without C it must be 0"));
  epilogue = {.beta = Scalar::on_device(static_cast<const float*>(epilogue.bias->data))};
  EXPECT_TRUE(refused("beta is on the device"));
}

TEST_P(Refusal, Limits) {
  for (const int rank : {-1, 0, 1, 4, 1000}) {
    b.rank = rank;
    EXPECT_TRUE(refused("B has rank " + std::to_string(rank) + ", but it must have rank 2 or 3"));
  }
  a.shape[1] = -1;
  EXPECT_TRUE(refused("A is 2x-1x8, but each extent must be from 0 to 2147483647"));
  d.shape[2] = std::int64_t{1} << 31;
  EXPECT_TRUE(refused("D is 2x16x2147483648, but each extent"));
  for (const std::int64_t stride : {INT64_MAX, INT64_MIN, INT64_MAX / 30, -INT64_MAX / 30}) {
    a.strides[1] = stride;
    EXPECT_TRUE(refused("must fit in 63 bits")) << stride;
  }
}

TEST_P(Refusal, Pointers) {
  a.data = nullptr;
  EXPECT_TRUE(refused("A's pointer is null"));
  d.data = nullptr;
  EXPECT_TRUE(refused("D's pointer is null"));
  epilogue.c->data = nullptr;
  EXPECT_TRUE(refused("C's pointer is null"));
  d.data = in_d(2);
  EXPECT_TRUE(refused("must be aligned to its f32 elements' 4 bytes"));
}

TEST_P(Refusal, MixedDevices) {
  b.device = Device::cuda(1);
  EXPECT_TRUE(refused("B is on cuda:1 and D is on"));
  epilogue.bias->device = on(Device::cpu()) ? Device::sim() : Device::cpu();
  EXPECT_TRUE(refused("but all operands must be on one device"));
  d.device.index = -1;
  EXPECT_TRUE(refused("D's device index is -1"));
  a.device.kind = static_cast<Device::Kind>(9);
  EXPECT_TRUE(refused("A's device kind is 9"));
}

TEST_P(Refusal, Types) {
  b.dtype = DType::f16;
  EXPECT_TRUE(unsupported("A is bf16 and B is f16"));
  a.dtype = b.dtype = DType::i32;
  EXPECT_TRUE(unsupported("A and B are i32"));
  d.dtype = DType::i32;
  EXPECT_TRUE(unsupported("D is i32 and A and B are bf16"));
  a.dtype = b.dtype = d.dtype = DType::i8;
  EXPECT_TRUE(unsupported("D is i8"));
  epilogue.bias->dtype = DType::i32;
  EXPECT_TRUE(unsupported("bias is i32 and D is f32"));
  a.dtype = static_cast<DType>(200);
  EXPECT_TRUE(unsupported("A's dtype is 200"));

  a.dtype = b.dtype = DType::i8;
  d.dtype = DType::i32;
  EXPECT_TRUE(unsupported("C is f32 and D is i32, but then C must be i32"));
  a.dtype = b.dtype = DType::i8;
  d.dtype = DType::i32;
  epilogue = {.activation = Activation::gelu};
  EXPECT_TRUE(unsupported("activation is gelu and D is i32"));
}

TEST_P(Refusal, Overlaps) {
  a.data = in_d(64);
  EXPECT_TRUE(refused("overlaps A"));
  b.data = in_d(-2);
  EXPECT_TRUE(refused("overlaps B"));
  epilogue.bias->data = in_d(0);
  EXPECT_TRUE(refused("overlaps bias"));
  epilogue.alpha = Scalar::on_device(reinterpret_cast<const float*>(in_d(4)));
  EXPECT_TRUE(refused("overlaps alpha"));
  epilogue.beta = Scalar::on_device(reinterpret_cast<const float*>(in_d(4)));
  EXPECT_TRUE(refused("overlaps beta"));
  epilogue.c->data = in_d(4);
  EXPECT_TRUE(refused("unless C is exactly D"));
  epilogue.c = d;
  epilogue.c->dtype = DType::f16;
  EXPECT_TRUE(refused("overlaps C"));
  for (const std::int64_t stride : {0, 31, -1}) {
    d.strides[1] = stride;
    EXPECT_TRUE(refused("overlaps itself"));
  }
}

TEST_P(Refusal, OptionsOutOfRange) {
  options.sm_limit = -1;
  EXPECT_TRUE(refused("sm_limit is -1"));
  options.schedule.slices = -2;
  EXPECT_TRUE(refused("schedule.slices is -2"));
  options.schedule.raster_group = INT_MIN;
  EXPECT_TRUE(refused("schedule.raster_group is -2147483648"));
  options.schedule.split = static_cast<Split>(7);
  EXPECT_TRUE(refused("schedule.split is 7"));
  options.schedule.raster = static_cast<Raster>(3);
  EXPECT_TRUE(refused("schedule.raster is 3"));
  epilogue.activation = static_cast<Activation>(4);
  EXPECT_TRUE(refused("activation is 4"));
  options.arch = 75;
  EXPECT_TRUE(refused("arch is 75"));
  options.kernel = "no_such_kernel";
  EXPECT_TRUE(refused("'no_such_kernel'", Kind::no_kernel));
  if (on(Device::sim())) return;
  options.arch = on(Device::cuda()) && hopper() ? 80 : 90;
  EXPECT_TRUE(refused("arch is"));
}

TEST_P(Refusal, Workspaces) {
  const Memory scratch(device(), 4096);
  options.workspace_bytes = 64;
  EXPECT_TRUE(refused("workspace is null, but workspace_bytes is 64"));
  options = {.workspace = scratch.data() + 8, .workspace_bytes = 1024};
  EXPECT_TRUE(refused("must be aligned to 16 bytes"));
  options = {.workspace = in_d(-16), .workspace_bytes = 17};
  EXPECT_TRUE(refused("overlaps D"));
  options = {.workspace = valid->b.view().data, .workspace_bytes = 16};
  EXPECT_TRUE(refused("overlaps B"));
  if (on(Device::cpu())) return;

  a.strides[2] = 0;  // so that it is repacked
  const ConstView broadcast = a;
  const std::string needed = std::to_string(plan(a, b, d, epilogue).workspace_bytes());
  options = {.workspace = scratch.data(), .workspace_bytes = 16};
  EXPECT_TRUE(refused("workspace_bytes is 16, but this call needs " + needed + " bytes"));
  a = broadcast;
  options.allocator = [](std::size_t) { return nullptr; };
  EXPECT_TRUE(refused(needed + " bytes", Kind::out_of_memory));
  a = broadcast;
  options.allocator = [&](std::size_t) { return in_d(0); };
  EXPECT_TRUE(refused("overlaps D"));
}

class Workspace : public OnTarget {};
RADDLE_ON_EVERY_FAMILY(Workspace);

TEST_P(Workspace, TheCallersOrTheLibrarysOwnServesAgainAndAgain) {
  const Case spec{.m = 20, .n = 24, .k = 200, .a = {.offset = 1}, .options = {.schedule = {Split::serial, 3}}};
  const std::size_t bytes = plan_of(trial(spec).assembly()).workspace_bytes;
  Memory scratch(device(), bytes);
  scratch.fill(0);
  for (const bool given : {true, true, false, false}) {
    Trial call = trial(spec);
    if (given) {
      call.spec.options.workspace = scratch.data();
      call.spec.options.workspace_bytes = bytes;
      call.spec.options.allocator = [](std::size_t) { return nullptr; };  // must not be asked
    }
    call.upload();
    call.launch(call.spec.options);
    call.d.download();
    EXPECT_TRUE(call.check());
  }
}

}  // namespace
}  // namespace raddle::test
