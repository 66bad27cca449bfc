// Types, storage orders, batches and epilogues.
#include <array>
#include <cmath>

#include "tests/contract/target.hpp"

namespace raddle::test {
namespace {

constexpr DType f16 = DType::f16, bf16 = DType::bf16, f32 = DType::f32, i8 = DType::i8, i32 = DType::i32;
constexpr Order kRow = Order::row;
constexpr Order kColumn = Order::column;

class Dense : public OnTarget {
 protected:
  /// Once on integers, which shows any misplaced element, and once on reals, which shows any lost precision.
  static void check(Case spec) {
    EXPECT_TRUE(passes(spec));
    spec.values = Values::reals;
    spec.alpha *= spec.a.dtype == i8 ? 0.001F : 0.3F;
    spec.beta *= 0.7F;
    EXPECT_TRUE(passes(spec));
  }

  /// Ragged, and more than one tile in each direction.
  static Case ragged(DType input, DType output, Order a, Order b, Order d) {
    return {.m = 136, .n = 152, .k = 100, .a = {input, a}, .b = {input, b}, .d = {output, d}};
  }

  static bool has_exact_f32() { return GetParam().name != "pingpong"; }
};
RADDLE_ON_EVERY_TARGET(Dense);

// The eight storage orders of A, B and D. Each is a kernel of its own, so each also tries other types and epilogues.

TEST_P(Dense, RowColumnRow) { check(ragged(bf16, f32, kRow, kColumn, kRow)); }

// The pitch is aligned, but a TMA store would run on to the end of the last 16 bytes.
TEST_P(Dense, RowsThatEndInsideAnAlignedWord) {
  Case spec = ragged(bf16, f32, kRow, kColumn, kRow);
  spec.n = 150;
  check(spec);
}

TEST_P(Dense, RowRowRowToBf16) { check(ragged(bf16, bf16, kRow, kRow, kRow)); }

TEST_P(Dense, ColumnColumnColumnInF16) { check(ragged(f16, f16, kColumn, kColumn, kColumn)); }

TEST_P(Dense, ColumnRowRowWithGelu) {
  Case spec = ragged(f16, f32, kColumn, kRow, kRow);
  spec.alpha = 0.0625;
  spec.bias = {f16};
  spec.activation = Activation::gelu;
  check(spec);
}

TEST_P(Dense, ColumnColumnRowWithSilu) {
  Case spec = ragged(bf16, f16, kColumn, kColumn, kRow);
  spec.alpha = -0.125;
  spec.beta = 1;
  spec.c = {bf16};
  spec.activation = Activation::silu;
  check(spec);
}

TEST_P(Dense, RowColumnColumnWithARowBiasAndRelu) {
  Case spec = ragged(bf16, f32, kRow, kColumn, kColumn);
  spec.bias = {bf16, kColumn};
  spec.activation = Activation::relu;
  check(spec);
}

TEST_P(Dense, RowRowColumnInPlace) {
  Case spec = ragged(f16, bf16, kRow, kRow, kColumn);
  spec.beta = -3;
  spec.c_is_d = true;
  spec.bias = {f32};
  check(spec);
}

TEST_P(Dense, ColumnRowColumnUnalignedWithARowMajorC) {
  Case spec = ragged(bf16, bf16, kColumn, kRow, kColumn);
  spec.d.offset = 1;
  spec.beta = 0.5;
  spec.c = {f16};
  check(spec);
}

TEST_P(Dense, Tf32AndInt8InEveryOrder) {
  for (const Order a : {kRow, kColumn}) {
    for (const Order b : {kRow, kColumn}) {
      Case spec = ragged(f32, f32, a, b, kRow);
      spec.options.allow_tf32 = true;
      check(spec);
      EXPECT_TRUE(passes(ragged(i8, i32, a, b, kRow)));
    }
  }
}

TEST_P(Dense, Int8ToAFloatingPointOutput) {
  Case spec = ragged(i8, bf16, kRow, kColumn, kColumn);
  spec.alpha = 0.25;
  spec.bias = {f32};
  check(spec);
}

TEST_P(Dense, ExactF32RunsOnAllButPingPong) {
  if (!has_exact_f32()) {
    EXPECT_TRUE(trial(ragged(f32, f32, kRow, kColumn, kRow)).is_refused(Error::Kind::no_kernel, GetParam().name));
    return;
  }
  check(ragged(f32, f32, kRow, kColumn, kRow));
  check(with_addends(ragged(f32, f16, kColumn, kRow, kRow)));
}

TEST_P(Dense, Tf32IsOptInAndRoundsToNearestEven) {
  constexpr double kUnit = 0x1p-10;
  constexpr std::array<std::array<double, 2>, 7> kGivenAndRounded{{{1 + kUnit / 2, 1},
                                                                   {1 + 3 * kUnit / 2, 1 + 2 * kUnit},
                                                                   {1 + kUnit / 2 + 0x1p-23, 1 + kUnit},
                                                                   {1 + 3 * kUnit / 2 - 0x1p-23, 1 + kUnit},
                                                                   {-1 - kUnit / 2, -1},
                                                                   {-1 - 3 * kUnit / 4, -1 - kUnit},
                                                                   {2 - kUnit / 4, 2}}};
  for (const bool tf32 : {true, false}) {
    if (!tf32 && !has_exact_f32()) continue;
    // The values go down the first column of A and along the first row of B, with a 1 to meet them in the other.
    Trial call = trial(with_inputs(f32, {.m = 8, .n = 8, .k = 2, .options = {.allow_tf32 = tf32}}));
    call.a.fill(0);
    call.b.fill(0);
    call.a.set({0, 7, 1}, 1);
    call.b.set({0, 0, 7}, 1);
    for (std::int64_t at = 0; const auto& [given, rounded] : kGivenAndRounded) {
      call.a.set({0, at, 0}, given);
      call.b.set({0, 1, at++}, given);
    }
    EXPECT_TRUE(call.passes());
    for (std::int64_t at = 0; const auto& [given, rounded] : kGivenAndRounded) {
      EXPECT_EQ(call.d.get({0, at, 7}), tf32 ? rounded : given) << "in A, at " << at;
      EXPECT_EQ(call.d.get({0, 7, at}), tf32 ? rounded : given) << "in B, at " << at;
      ++at;
    }
  }
}

TEST_P(Dense, SumsStayF32UntilTheOneRounding) {
  Trial call = trial({.m = 129, .n = 129, .k = 4096, .b = {.order = kRow}, .d = {bf16}, .c = Storage{bf16}});
  call.a.fill(1);
  call.b.fill(1);
  call.c->fill(NAN);
  EXPECT_TRUE(call.passes());
  EXPECT_EQ(call.d.get({0, 128, 128}), 4096);  // a bf16 sum would stop at 256
}

TEST_P(Dense, Int8SumsStayInt32) {
  Trial call = trial(with_inputs(i8, {.m = 1, .n = 64, .k = 1041, .d = {i32}}));
  call.a.fill(127);
  call.b.fill(127);
  EXPECT_TRUE(call.passes());
  EXPECT_EQ(call.d.get({0, 0, 63}), 16790289);  // odd, and past 2^24
}

TEST_P(Dense, BetaIsOneWhereOnlyCIsGiven) {
  Trial call = trial({.m = 20, .n = 24, .k = 16, .c_is_d = true, .beta = 1});
  call.upload();
  gemm(call.a.view(), call.b.view(), call.d.view(), {.c = call.d.view()}, call.spec.options);
  call.d.download();
  EXPECT_TRUE(call.check());
}

TEST_P(Dense, AnInt32OutputRoundsToEvenAndSaturates) {
  Case spec = ragged(i8, i32, kRow, kColumn, kRow);
  spec.c = spec.bias = {i32};
  spec.beta = 1;
  spec.activation = Activation::relu;
  for (const float alpha : {0.5F, 65536.0F, NAN}) {
    spec.alpha = alpha;
    Trial call = trial(spec);
    call.c->set({}, 2000000001);  // f32 cannot hold it
    EXPECT_TRUE(call.passes());
  }
  EXPECT_TRUE(passes(with_inputs(i8, {.m = 16, .n = 16, .k = 100, .d = {i32}, .alpha = -65536})));
}

TEST_P(Dense, NanAndInfinityStayInTheirRowsAndColumns) {
  Case relu = ragged(bf16, f32, kRow, kColumn, kColumn);
  relu.bias = {bf16, kColumn};
  relu.activation = Activation::relu;
  Trial call = trial(relu);
  call.a.set({0, 3, 99}, NAN);
  call.b.set({0, 0, 149}, INFINITY);
  EXPECT_TRUE(call.passes());
  EXPECT_TRUE(std::isnan(call.d.get({0, 3, 0})));

  Case overflow = ragged(f16, f16, kColumn, kColumn, kColumn);
  overflow.alpha = 1024;
  EXPECT_TRUE(passes(overflow));
}

TEST_P(Dense, ScalarsFromTheHostOrTheDevice) {
  for (const bool on_device : {false, true}) {
    check(with_addends({.m = 70, .n = 130, .k = 64, .alpha = -0.5, .scalars_on_device = on_device}));
    check(with_addends({.m = 70, .n = 130, .k = 64, .alpha = 0, .scalars_on_device = on_device}));
  }
}

TEST_P(Dense, CMayBeD) { check(with_addends({.m = 260, .n = 136, .k = 64, .batch = 2, .c_is_d = true})); }

TEST_P(Dense, BatchesShareAnyInput) {
  for (int shared = 0; shared < 16; ++shared) {
    Case spec = with_addends({.m = 20, .n = 24, .k = 40, .batch = 3});
    int bit = 0;
    for (Storage* storage : {&spec.a, &spec.b, &*spec.c, &*spec.bias}) storage->shared = (shared >> bit++ & 1) != 0;
    EXPECT_TRUE(passes(spec));
  }
}

TEST_P(Dense, AVocabularyOfOddWidth) {
  const std::int64_t n = on(Device::sim()) ? 1257 : 50257;
  const Storage packed{.dtype = f32, .packed = true};
  EXPECT_TRUE(passes(with_addends({.m = 3, .n = n, .k = 32, .d = packed, .c = packed})));
}

TEST_P(Dense, DAndAMayBeHalvesOfOneBuffer) {
  Trial call = trial({.m = 130, .n = 40, .k = 80});
  call.upload();
  constexpr std::size_t kHalf = 160;  // bytes
  std::vector<std::byte> rows(130 * 2 * kHalf, std::byte{kPoison});
  const auto half = [&](std::int64_t row, std::size_t side) {
    return &rows[(2 * static_cast<std::size_t>(row) + side) * kHalf];
  };
  for (std::int64_t row = 0; row < 130; ++row) std::copy_n(call.a.element({0, row, 0}), kHalf, half(row, 1));
  Memory buffer(device(), rows.size());
  buffer.write(0, rows.data(), rows.size());

  gemm(ConstView(buffer.data() + kHalf, bf16, {130, 80}, {160, 1}, device()), call.b.view(),
       View(buffer.data(), f32, {130, 40}, {80, 1}, device()), {}, call.spec.options);
  buffer.read(0, rows.data(), rows.size());
  for (std::int64_t row = 0; row < 130; ++row) {
    ASSERT_TRUE(std::equal(half(row, 1), half(row, 1) + kHalf, call.a.element({0, row, 0}))) << "row " << row;
    std::copy_n(half(row, 0), kHalf, call.d.element({0, row, 0}));
  }
  EXPECT_TRUE(call.check());
}

/// A trial's tensors, side by side in lines that lie 64 MB apart. Only the lines themselves are ever touched.
class FarApart {
 public:
  static constexpr std::int64_t kLines = 132;

  explicit FarApart(Device device) : memory_(device, kLines * kPitch) {}

  /// Moves a tensor whose rows (or, if `transposed`, columns) are contiguous to `column` bytes into each line.
  View place(Tensor& tensor, std::size_t column, bool transposed = false) {
    for_each_line(tensor, transposed, [&](std::size_t line, std::byte* image, std::size_t bytes) {
      memory_.write(line + column, image, bytes);
    });
    View view = transposed ? tensor.view().transposed() : tensor.view();
    view.data = memory_.data() + column;
    view.strides[1] = std::int64_t{kPitch} / size_of(view.dtype);
    view.strides[0] = view.strides[1] * view.shape[1];
    return transposed ? view.transposed() : view;
  }

  void fetch(Tensor& tensor, std::size_t column) {
    for_each_line(tensor, false, [&](std::size_t line, std::byte* image, std::size_t bytes) {
      memory_.read(line + column, image, bytes);
    });
  }

 private:
  static constexpr std::size_t kPitch = std::size_t{1} << 26;

  template <class Visit>
  static void for_each_line(Tensor& tensor, bool transposed, Visit visit) {
    const Index extents = tensor.extents();
    const auto bytes =
        static_cast<std::size_t>((transposed ? extents.row : extents.column) * size_of(tensor.view().dtype));
    std::size_t line = 0;
    tensor.for_each([&](Index at) {
      if ((transposed ? at.row : at.column) == 0) visit(line++ * kPitch, tensor.element(at), bytes);
    });
  }

  Memory memory_;
};

TEST_P(Dense, OffsetsAre64Bit) {
  FarApart lines(device());
  for (const std::int64_t batch : {1, 2}) {
    for (const std::size_t skew : {0U, 4U}) {  // in bytes: 4 takes the repack and the unaligned epilogue
      const std::int64_t size = FarApart::kLines / batch;
      Trial call = trial(with_addends({.m = size, .n = size, .k = 40, .batch = batch}));
      call.upload();
      Epilogue epilogue = call.epilogue();
      epilogue.c = lines.place(*call.c, 2048 + skew);
      gemm(lines.place(call.a, skew), lines.place(call.b, 1024 + skew, true), lines.place(call.d, 3072 + skew),
           epilogue, call.spec.options);
      lines.fetch(call.d, 3072 + skew);
      EXPECT_TRUE(call.check()) << "batch " << batch << ", skew " << skew;
    }
  }
}

}  // namespace
}  // namespace raddle::test
