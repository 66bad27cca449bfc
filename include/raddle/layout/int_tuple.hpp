// IntTuple: an integer, or a tuple of IntTuples. Shapes, strides and coordinates are all IntTuples.
#pragma once

#include "raddle/layout/error.hpp"

namespace raddle::detail::layout {

inline constexpr int kMaxLeaves = 32;
inline constexpr int kMaxDepth = 64;

// Stored as it is written: the integers ("leaves") from left to right, each with the number of parentheses that open
// before it and close after it. Most of the algebra is then a loop over leaves that never looks at the nesting.
class IntTuple {
 public:
  // The empty tuple, to append to.
  constexpr IntTuple() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): an integer is an IntTuple.
  RADDLE_LAYOUT_FN constexpr IntTuple(Int value) : leaves_{value}, count_(1) {}

  RADDLE_LAYOUT_FN constexpr int leaf_count() const { return count_; }
  RADDLE_LAYOUT_FN constexpr bool is_integer() const { return count_ == 1 && opens_[0] == 0; }
  RADDLE_LAYOUT_FN constexpr Int leaf(int i) const { return leaves_[checked(i)]; }
  RADDLE_LAYOUT_FN constexpr void set_leaf(int i, Int value) { leaves_[checked(i)] = value; }
  RADDLE_LAYOUT_FN constexpr int opens_before(int i) const { return opens_[checked(i)]; }
  RADDLE_LAYOUT_FN constexpr int closes_after(int i) const { return closes_[checked(i)]; }

  // The number of top-level modes. An integer has one: itself.
  RADDLE_LAYOUT_FN constexpr int rank() const {
    int modes = 0;
    for (int i = 0, level = 0; i < count_; ++i) {
      level += opens_[i] - closes_[i];
      if (level <= 1) ++modes;
    }
    return modes;
  }

  RADDLE_LAYOUT_FN constexpr int depth() const {
    int deepest = 0;
    for (int i = 0, level = 0; i < count_; ++i) {
      level += opens_[i];
      if (level > deepest) deepest = level;
      level -= closes_[i];
    }
    return deepest;
  }

  RADDLE_LAYOUT_FN constexpr IntTuple mode(Int index) const {
    IntTuple result;
    int current = 0;
    for (int i = 0, level = 0; i < count_; ++i) {
      if (current == index) result.push(leaves_[i], opens_[i], closes_[i]);
      level += opens_[i] - closes_[i];
      if (level <= 1) ++current;
    }
    if (result.count_ == 0) refuse("mode: {} is out of range for rank {}", index, current);
    if (is_integer()) return result;
    if (index == 0) --result.opens_[0];
    if (index == current - 1) --result.closes_[result.count_ - 1];
    return result;
  }

  // Adds `item` as the last top-level mode. An integer first becomes a tuple of one.
  RADDLE_LAYOUT_FN constexpr void append(const IntTuple& item) {
    const int added = item.count_;
    if (added == 0) refuse("tuple: a mode must not be empty");
    if (item.depth() >= kMaxDepth) refuse("tuple: nesting is limited to {} deep", kMaxDepth);
    const bool needs_opening = count_ == 0 || is_integer();
    const int last = count_ - 1;
    for (int i = 0; i < added; ++i) push(item.leaves_[i], item.opens_[i], item.closes_[i]);
    if (needs_opening) {
      ++opens_[0];
    } else {
      --closes_[last];
    }
    ++closes_[count_ - 1];
  }

  // Puts `item` where leaf `i` stands, at that leaf's place in the nesting.
  RADDLE_LAYOUT_FN constexpr void replace_leaf(int i, const IntTuple& item) {
    if (item.is_integer()) return set_leaf(i, item.leaves_[0]);
    if (item.count_ == 0) refuse("tuple: a mode must not be empty");
    IntTuple result;
    for (int j = 0; j < checked(i); ++j) result.push(leaves_[j], opens_[j], closes_[j]);
    for (int j = 0; j < item.count_; ++j) {
      result.push(item.leaves_[j], item.opens_[j] + (j == 0 ? opens_[i] : 0),
                  item.closes_[j] + (j == item.count_ - 1 ? closes_[i] : 0));
    }
    for (int j = i + 1; j < count_; ++j) result.push(leaves_[j], opens_[j], closes_[j]);
    if (result.depth() > kMaxDepth) refuse("tuple: nesting is limited to {} deep", kMaxDepth);
    *this = result;
  }

  // Whether the two are nested alike, whatever their integers.
  RADDLE_LAYOUT_FN friend constexpr bool congruent(const IntTuple& a, const IntTuple& b) {
    bool alike = a.count_ == b.count_;
    for (int i = 0; alike && i < a.count_; ++i) alike = a.opens_[i] == b.opens_[i] && a.closes_[i] == b.closes_[i];
    return alike;
  }

  RADDLE_LAYOUT_FN friend constexpr bool operator==(const IntTuple& a, const IntTuple& b) {
    bool equal = congruent(a, b);
    for (int i = 0; equal && i < a.count_; ++i) equal = a.leaves_[i] == b.leaves_[i];
    return equal;
  }

 private:
  RADDLE_LAYOUT_FN constexpr int checked(int i) const {
    if (i < 0 || i >= count_) refuse("leaf: {} is out of range for a tuple of {} integers", i, count_);
    return i;
  }

  RADDLE_LAYOUT_FN constexpr void push(Int value, int opens, int closes) {
    if (count_ == kMaxLeaves) refuse("tuple: a tuple or layout is limited to {} leaves", kMaxLeaves);
    leaves_[count_] = value;
    opens_[count_] = static_cast<unsigned char>(opens);
    closes_[count_++] = static_cast<unsigned char>(closes);
  }

  Int leaves_[kMaxLeaves] = {};
  unsigned char opens_[kMaxLeaves] = {};
  unsigned char closes_[kMaxLeaves] = {};
  int count_ = 0;
};

// tuple(128, tuple(64, 2)) is (128,(64,2)).
template <class... Modes>
RADDLE_LAYOUT_FN constexpr IntTuple tuple(const Modes&... modes) {
  IntTuple result;
  (result.append(IntTuple(modes)), ...);
  return result;
}

RADDLE_LAYOUT_FN constexpr int rank(const IntTuple& t) { return t.rank(); }
RADDLE_LAYOUT_FN constexpr int depth(const IntTuple& t) { return t.depth(); }

// The product of the leaves.
RADDLE_LAYOUT_FN constexpr Int size(const IntTuple& shape) {
  Int product = 1;
  for (int i = 0; i < shape.leaf_count(); ++i) product = checked_mul(product, shape.leaf(i));
  return product;
}

RADDLE_LAYOUT_FN constexpr IntTuple flatten(const IntTuple& t) {
  if (t.is_integer()) return t;
  IntTuple result;
  for (int i = 0; i < t.leaf_count(); ++i) result.append(t.leaf(i));
  return result;
}

}  // namespace raddle::detail::layout
