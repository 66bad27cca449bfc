// Adds the targets' entries that were left out of G to the gradients of the weight and the bias. For each class, the
// block of its first such token sums over all of them, in order and in f32, and rounds once. A block takes a piece of a
// row.
//
// Contract: any strides are safe. Each class's span covers its tokens whose entry is not 0, and starts at the first.
#pragma once

#include "kernels/lib/moe/row_walk.cuh"
#include "kernels/lib/tile/block_scan.cuh"
#include "kernels/loss_scatter/params.cuh"

namespace raddle::detail {

template <DType Input, DType Sum>
class DeferredEntries {
 public:
  static RADDLE_DEVICE void run(const DeferredParams& params) {
    arch::release_next_grid();
    arch::wait_for_prior_grid();
    visit_vectors(0, params.tokens, max(params.columns, 1U), [&](TileOrigin place, int /*count*/) {
      const int target = arch::load_global(params.targets + place.row);
      if (target < 0) return;
      const TokenSpan span = arch::load_global(params.spans + target);
      if (~span.inverted_first == place.row) DeferredEntries(params, target, place.column).add(place.row, span.end);
    });
  }

 private:
  struct alignas(8) Found {
    u32 token;
    float entry;
  };

  static constexpr int kRowsInFlight = 8;

  RADDLE_DEVICE DeferredEntries(const DeferredParams& params, int target, u32 column)
      : params_(params), target_(target), column_(column), count_(count_from(column, params.columns)) {}

  static RADDLE_DEVICE SharedAddress found_at(int index) {
    return arch::shared_base() + static_cast<u32>(index) * u32{sizeof(Found)};
  }

  RADDLE_DEVICE void add(u32 first, u32 end) {
    const TileOrigin place{static_cast<u32>(target_), column_};
    const auto before = Vector8<Sum>::load(params_.weight_gradient, place, count_);
    if (end - first == 1) {
      add_row(arch::load_global(params_.entries + first), load_row(first));
    } else {
      for (; first < end; first += kSearchedTokens) add_found(search(first, end));
    }
    Vector8<Sum>::rounded([&](int i) { return before[i] + sums_[i]; }).store(params_.weight_gradient, place, count_);
    if (column_ != 0 || params_.bias_gradient == nullptr) return;
    arch::store_global(params_.bias_gradient + target_, arch::load_global(params_.bias_gradient + target_) + entries_);
  }

  /// Lists the class's tokens from `first` on in shared memory, and returns their number.
  [[nodiscard]] RADDLE_DEVICE int search(u32 first, u32 end) const {
    Found own[kSearchedPerThread];
    int count = 0;
    RADDLE_UNROLL
    for (int i = 0; i < kSearchedPerThread; ++i) {
      const u32 token = first + static_cast<u32>(arch::thread_index() * kSearchedPerThread + i);
      const int target = arch::load_global(params_.targets + min(token, end - 1));
      const float entry = arch::load_global(params_.entries + min(token, end - 1));
      own[i] = {token, token < end && target == target_ ? entry : 0};
      count += own[i].entry != 0 ? 1 : 0;
    }
    // The scan's barriers also keep the list until all threads have read it.
    const auto add = [](int a, int b) { return a + b; };
    auto [index, all] = block_scan<kLayerThreads / kWarpSize>(count, 0, add, found_at(kSearchedTokens));
    RADDLE_UNROLL
    for (const Found found : own) {
      if (found.entry != 0) arch::store_shared(found_at(index++), found);
    }
    arch::sync_block();
    return all;
  }

  RADDLE_DEVICE void add_found(int count) {
    for (int first = 0; first < count; first += kRowsInFlight) {
      float entries[kRowsInFlight];
      Vector8<Input> rows[kRowsInFlight];
      RADDLE_UNROLL
      for (int i = 0; i < kRowsInFlight; ++i) {
        entries[i] = 0;
        if (first + i >= count) continue;
        const auto found = arch::load_shared<Found>(found_at(first + i));
        entries[i] = found.entry;
        rows[i] = load_row(found.token);
      }
      RADDLE_UNROLL
      for (int i = 0; i < kRowsInFlight; ++i) add_row(entries[i], rows[i]);
    }
  }

  [[nodiscard]] RADDLE_DEVICE Vector8<Input> load_row(u32 token) const {
    return Vector8<Input>::load(params_.x, {token, column_}, count_);
  }

  RADDLE_DEVICE void add_row(float entry, const Vector8<Input>& row) {
    entries_ += entry;
    RADDLE_UNROLL
    for (int i = 0; i < kVectorWidth; ++i) sums_[i] = arch::multiply_add(entry, row[i], sums_[i]);
  }

  const DeferredParams& params_;
  int target_;
  u32 column_;
  int count_;
  float sums_[kVectorWidth]{};
  float entries_ = 0;
};

}  // namespace raddle::detail
