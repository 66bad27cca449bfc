#include "src/core/overlap.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace raddle::detail {
namespace {

using Wide = __int128;  // two reaches together pass 63 bits

constexpr int kSearchSteps = 1 << 18;

/// step * x, for any x from 0 to `last`.
struct Term {
  Wide step;
  Wide last;

  [[nodiscard]] Wide span() const { return step * last; }
};

/// The axes that have several elements, smallest step first. A step's sign only moves the origin.
struct Terms {
  explicit Terms(const Axes& axes) {
    for (const auto& [extent, stride] : axes) {
      if (extent <= 1) continue;
      std::size_t slot = count++;
      for (; slot > 0 && list[slot - 1].step > std::abs(stride); --slot) list[slot] = list[slot - 1];
      list[slot] = {std::abs(stride), extent - 1};
    }
  }

  [[nodiscard]] const Term* begin() const { return list.data(); }
  [[nodiscard]] const Term* end() const { return list.data() + count; }

  std::array<Term, kMaxRank> list;  // set only up to `count`
  std::size_t count = 0;
};

Wide common_divisor(Wide one, Wide other) {
  while (other != 0) one = std::exchange(other, one % other);
  return one;
}

/// Asks whether a sum of terms can land between two bounds.
class Equation {
 public:
  Equation(Wide low, Wide high) : low_(low), high_(high) {}

  void add(const Term& term) {
    if (term.span() == 0) return;
    std::size_t slot = count_++;
    for (; slot > 0 && terms_[slot - 1].step > term.step; --slot) terms_[slot] = terms_[slot - 1];
    terms_[slot] = term;
  }

  Overlap solve() {
    simplify();
    for (std::size_t index = 0; index < count_; ++index) {
      spans_[index + 1] = spans_[index] + terms_[index].span();
      divisors_[index + 1] = common_divisor(terms_[index].step, divisors_[index]);
    }
    return search(count_, low_, high_);
  }

 private:
  static constexpr std::size_t kMaxTerms = 2 * std::size_t{kMaxRank};

  /// Folds away each term whose gaps the bounds, or a finer term, fill. This alone settles slices of one buffer.
  void simplify() {
    std::size_t kept = 0;
    for (std::size_t index = 0; index < count_; ++index) {
      const Term term = terms_[index];
      if (term.step <= high_ - low_ + 1) {
        low_ -= term.span();
      } else if (!absorb(term, kept)) {
        terms_[kept++] = term;
      }
    }
    count_ = kept;
  }

  bool absorb(const Term& term, std::size_t finer_terms) {
    for (std::size_t index = 0; index < finer_terms; ++index) {
      Term& finer = terms_[index];
      if (term.step % finer.step == 0 && term.step <= finer.span() + finer.step) {
        finer.last += term.span() / finer.step;
        return true;
      }
    }
    return false;
  }

  /// Tries each value of the coarsest of the first `count` terms that leaves the bounds within the others' span.
  Overlap search(std::size_t count, Wide low, Wide high) {
    low = std::max(low, Wide{0});
    high = std::min(high, spans_[count]);
    if (low > high) return Overlap::no;
    if (count == 0) return Overlap::yes;
    if (high - high % divisors_[count] < low) return Overlap::no;

    const Term& term = terms_[count - 1];
    for (Wide x = std::min(term.last, high / term.step); x >= 0 && x * term.step + spans_[count - 1] >= low; --x) {
      if (--k_blocks_left_ < 0) return Overlap::undecided;
      const Overlap found = search(count - 1, low - x * term.step, high - x * term.step);
      if (found != Overlap::no) return found;
    }
    return Overlap::no;
  }

  Wide low_;
  Wide high_;
  std::array<Term, kMaxTerms> terms_{};  // smallest step first
  std::size_t count_ = 0;
  std::array<Wide, kMaxTerms + 1> spans_{};     // at [n], of the first n terms together
  std::array<Wide, kMaxTerms + 1> divisors_{};  // likewise, of their steps
  int k_blocks_left_ = kSearchSteps;
};

Wide begin_of(const Footprint& footprint) { return Wide{footprint.address} - footprint.reach.below; }
Wide end_of(const Footprint& footprint) { return Wide{footprint.address} + footprint.reach.above; }

/// Whether a move along `axes[coarsest]` can be undone by moves, either way, along the finer axes.
Overlap can_undo(const std::array<Term, kMaxRank>& axes, std::size_t coarsest, Wide finer_span) {
  const Wide target = finer_span - axes[coarsest].step;
  Equation equation(target, target);
  equation.add({axes[coarsest].step, axes[coarsest].last - 1});
  for (std::size_t finer = 0; finer < coarsest; ++finer) equation.add({axes[finer].step, 2 * axes[finer].last});
  return equation.solve();
}

}  // namespace

std::optional<Reach> reach_of(const Axes& axes) {
  if (axes.empty()) return Reach{};
  const std::int64_t size = size_of(axes.dtype);
  Reach reach{0, size};
  const auto extend = [&](const Axes::Axis& axis) {
    std::int64_t bytes = 0;
    if (__builtin_mul_overflow(axis.stride, (axis.extent - 1) * size, &bytes)) return false;
    return bytes < 0 ? !__builtin_sub_overflow(reach.below, bytes, &reach.below)
                     : !__builtin_add_overflow(reach.above, bytes, &reach.above);
  };
  const bool fits = std::all_of(axes.begin(), axes.end(), extend) && reach.below <= INT64_MAX - reach.above;
  return fits ? std::optional(reach) : std::nullopt;
}

Footprint byte_range(const void* first, std::int64_t bytes) {
  return {first, Matrix{.dtype = DType::i8, .rows = 1, .columns = bytes, .column_stride = 1}};
}

Overlap overlap(const Footprint& one, const Footprint& other) {
  if (one.axes.empty() || other.axes.empty()) return Overlap::no;
  if (end_of(one) <= begin_of(other) || end_of(other) <= begin_of(one)) return Overlap::no;

  // Walk up from the first byte of one and down from the last byte of the other: do the walks meet?
  const Wide distance = end_of(other) - 1 - begin_of(one);
  const int within_elements = size_of(one.axes.dtype) + size_of(other.axes.dtype) - 2;
  Equation equation(distance - within_elements, distance);
  for (const Axes* axes : {&one.axes, &other.axes}) {
    for (const Term& axis : Terms(*axes)) equation.add({axis.step * size_of(axes->dtype), axis.last});
  }
  return equation.solve();
}

Overlap self_overlap(const Axes& shape) {
  if (shape.empty()) return Overlap::no;
  const auto [axes, count] = Terms(shape);
  Wide finer_span = 0;
  for (std::size_t index = 0; index < count; ++index) {
    if (axes[index].step <= finer_span) {
      const Overlap found = can_undo(axes, index, finer_span);
      if (found != Overlap::no) return found;
    }
    finer_span += axes[index].span();
  }
  return Overlap::no;
}

}  // namespace raddle::detail
