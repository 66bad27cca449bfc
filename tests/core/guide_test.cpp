// The example of docs/contributing.md: a new operation on a kernel from its own folder.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "kernels/clear/host.hpp"
#include "src/backend/run.hpp"
#include "src/core/refuse.hpp"

namespace raddle::detail {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

enum class ZeroSlot : unsigned char { workspace, words };

struct Zero {
  std::int64_t count = 0;

  friend bool operator==(const Zero&, const Zero&) = default;
};

Hash hash_of(const Zero& zero) { return Hash().add(zero.count); }

void lower(PlanBuilder& plan, const Zero& zero) {
  const PlacedMatrix words = plan.output(ZeroSlot::words, "words", packed_row(DType::i32, zero.count));
  if (zero.count > 0) add_clear(plan, words.place, zero.count, "zeroes the words");
}

void zero(void* words, std::int64_t count, Device device, const Options& options) {
  const CallName name("zero");
  if (count < 0) refuse("count is {}, but it must not be negative", count);
  Arguments arguments;
  arguments[ZeroSlot::words].address = words;
  run(ValidCall<Zero>{{count}, arguments, device}, options);
}

TEST(Guide, TheOperationRunsOnTheSimulator) {
  std::vector<int> words(1000, 7);
  zero(&words[1], 998, Device::sim(), {});
  std::vector<int> expected(1000, 0);
  expected.front() = expected.back() = 7;
  EXPECT_EQ(words, expected);
}

TEST(Guide, ItsAddressesAreCheckedFromItsListOfOperands) {
  std::vector<char> bytes(64);
  EXPECT_THAT([] { zero(nullptr, 4, Device::sim(), {}); }, ThrowsMessage<Error>(HasSubstr("zero: words")));
  EXPECT_THAT([&] { zero(&bytes[1], 4, Device::sim(), {}); }, ThrowsMessage<Error>(HasSubstr("zero: words")));
  EXPECT_THAT([&] { zero(bytes.data(), 4, Device::sim(), {.workspace = bytes.data(), .workspace_bytes = 64}); },
              ThrowsMessage<Error>(HasSubstr("overlaps words")));
}

TEST(Guide, ItsPlanIsCachedAndExplained) {
  const Gpu* const gpu = &reference_gpu(90);
  const auto plan = cached_plan(Zero{1000}, gpu, {});
  EXPECT_EQ(cached_plan(Zero{1000}, gpu, {}), plan);
  EXPECT_NE(cached_plan(Zero{1001}, gpu, {}), plan);
  EXPECT_NE(cached_plan(Zero{1000}, gpu, {.sm_limit = 1}), plan);
  EXPECT_THAT(explain(*plan), HasSubstr("1. sm90_clear\n     zeroes the words\n     4 blocks of 256 threads"));
}

}  // namespace
}  // namespace raddle::detail
