#include "src/backend/sim/clock.hpp"

#include <algorithm>

namespace raddle::detail::sim {

u32 Clock::of(int block, u32 thread) const {
  if (!rows_) return 0;
  const auto row = std::ranges::lower_bound(*rows_, block, {}, &Row::block);
  return row != rows_->end() && row->block == block && thread < row->epochs->size() ? (*row->epochs)[thread] : 0;
}

void Clock::advance(int block, u32 first, std::span<const u32> epochs) {
  auto row = std::make_shared<std::vector<u32>>(first + epochs.size());
  std::ranges::copy(epochs, row->begin() + first);
  Clock news;
  news.rows_ = std::make_shared<std::vector<Row>>(1, Row{block, std::move(row)});
  join_rows(news);
}

/// One of the two themselves, if it covers the other, so that later joins find them identical.
Clock::Epochs Clock::joined(const Epochs& one, const Epochs& other) {
  if (one == other) return one;
  const Epochs& longer = one->size() >= other->size() ? one : other;
  const Epochs& shorter = &longer == &one ? other : one;
  std::vector<u32> latest = *longer;
  std::transform(shorter->begin(), shorter->end(), latest.begin(), latest.begin(), max<u32>);
  if (latest == *other) return other;
  return latest == *one ? one : std::make_shared<std::vector<u32>>(std::move(latest));
}

void Clock::join_rows(const Clock& other) {
  if (!rows_) {
    rows_ = other.rows_;
    return;
  }
  const auto merged = std::make_shared<std::vector<Row>>();
  std::vector<Row>& rows = *merged;
  auto own = rows_->begin();
  for (const Row& row : *other.rows_) {
    while (own != rows_->end() && own->block < row.block) rows.push_back(*own++);
    const bool in_both = own != rows_->end() && own->block == row.block;
    rows.push_back({row.block, in_both ? joined(own++->epochs, row.epochs) : row.epochs});
  }
  rows.insert(rows.end(), own, rows_->end());
  rows_ = rows == *other.rows_ ? other.rows_ : merged;
}

}  // namespace raddle::detail::sim
