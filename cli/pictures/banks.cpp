#include <bit>
#include <map>
#include <set>

#include "cli/layout/text.hpp"
#include "cli/pictures/pictures.hpp"

namespace raddle::detail::cli {
namespace {

using layout::Int;

constexpr int kBanks = 32;
constexpr int kBankBytes = 4;
constexpr Int kMostCells = 16384;
constexpr double kMargin = 16;
constexpr double kCellHeight = 22;
constexpr double kDigits = 10;  // their size

/// Mode 0 runs down, and the others across.
struct Offsets {
  Int rows = 1;
  Int columns = 1;
  std::vector<Int> cells;  // a column after another
};

Offsets offsets_of(const layout::Value& value) {
  layout::SwizzledLayout whole;
  Int start = 0;
  if (const auto* plain = std::get_if<layout::Layout>(&value)) {
    whole.layout = *plain;
  } else if (const auto* swizzled = std::get_if<layout::SwizzledLayout>(&value)) {
    whole = *swizzled;
  } else if (const auto* slice = std::get_if<layout::Slice>(&value)) {
    whole.layout = slice->layout;
    start = slice->offset;
  } else if (const auto* swizzle = std::get_if<layout::Swizzle>(&value)) {
    // One period, with a row for each value of the upper field.
    const Int rows = Int{1} << swizzle->bits;
    const Int columns = Int{1} << (swizzle->base + std::abs(swizzle->shift));
    whole = {*swizzle, make_layout(layout::tuple(rows, columns), layout::tuple(columns, 1))};
  } else {
    throw UsageError("--svg draws a layout or a swizzle, but the result is {}", layout::to_string(value));
  }
  if (size(whole) > kMostCells) {
    throw UsageError("--svg draws at most {} offsets, but {} has {}", kMostCells, layout::to_string(value),
                     size(whole));
  }
  const Int rows = rank(whole) > 1 ? size(whole.layout.mode(0)) : 1;
  Offsets offsets{rows, size(whole) / rows, {}};
  for (Int index = 0; index < size(whole); ++index) offsets.cells.push_back(layout::checked_add(start, whole(index)));
  return offsets;
}

/// A slot is the banks that one element lies in. Shared memory serves each slot once a cycle, so a warp's access to
/// wide elements goes in phases of as many threads as there are slots.
class Slots {
 public:
  explicit Slots(int element_bytes)
      : count_(kBanks / std::max(element_bytes / kBankBytes, 1)),
        sharing_bits_(std::countr_zero(static_cast<unsigned>(std::max(kBankBytes / element_bytes, 1)))) {}

  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] int of(Int offset) const { return static_cast<int>((offset >> sharing_bits_) & (count_ - 1)); }

  [[nodiscard]] std::string banks_of(int slot) const {
    const int each = kBanks / count_;
    return each == 1 ? std::to_string(slot) : fmt::format("{}-{}", slot * each, slot * each + each - 1);
  }

  /// Of the worst phase, when the threads read `length` cells that are `step` apart. A shared word counts once.
  [[nodiscard]] std::size_t ways(const Offsets& offsets, Int first, Int step, Int length) const {
    std::size_t most = 0;
    std::map<int, std::set<Int>> words;
    for (Int thread = 0; thread < length; ++thread) {
      if (thread % count_ == 0) words.clear();
      const Int offset = offsets.cells[static_cast<std::size_t>(first + thread * step)];
      words[of(offset)].insert(offset >> sharing_bits_);
      most = std::max(most, words[of(offset)].size());
    }
    return most;
  }

  [[nodiscard]] std::string colour(int slot) const { return pale_colour(static_cast<double>(slot) / count_); }

 private:
  int count_;
  int sharing_bits_;  // of an offset, which stay within a word
};

Font verdict_font(std::size_t ways, Anchor anchor, double size) {
  return {anchor, size, ways > 1 ? kBad : kGood, ways > 1};
}

std::string verdict(std::size_t ways) { return ways > 1 ? fmt::format("{}-way conflict", ways) : "no conflict"; }

void draw_cells(Svg& svg, const Offsets& offsets, const Slots& slots, const Box& first) {
  for (Int index = 0; index < std::ssize(offsets.cells); ++index) {
    const Int offset = offsets.cells[static_cast<std::size_t>(index)];
    const Int row = index % offsets.rows;
    const Int column = index / offsets.rows;
    const Box cell{first.x + first.width * static_cast<double>(column),
                   first.y + first.height * static_cast<double>(row), first.width, first.height};
    svg.box(cell, {slots.colour(slots.of(offset)), "white"},
            fmt::format("({},{}): offset {}, bank {}", row, column, offset, slots.banks_of(slots.of(offset))));
    svg.text(cell.centre(), std::to_string(offset), {Anchor::middle, kDigits});
  }
}

}  // namespace

Xml bank_picture(const layout::Value& value, int element_bytes) {
  const Offsets offsets = offsets_of(value);
  const Slots slots(element_bytes);
  const std::string name = layout::to_string(value);
  const auto [least, most] = std::minmax_element(offsets.cells.begin(), offsets.cells.end());
  const std::size_t digits = std::max({std::to_string(*least).size(), std::to_string(*most).size(), std::size_t{3}});
  const Box first{64, 150, text_width(digits, kDigits) + 4, kCellHeight};
  const double right = first.x + first.width * static_cast<double>(offsets.columns);
  const double bottom = first.y + first.height * static_cast<double>(offsets.rows);
  const Font label{Anchor::end, kDigits, kFaintInk};

  Svg svg;
  draw_cells(svg, offsets, slots, first);
  std::size_t down = 0;
  for (Int column = 0; column < offsets.columns; ++column) {
    const std::size_t ways = slots.ways(offsets, column * offsets.rows, 1, offsets.rows);
    const double x = first.centre().x + first.width * static_cast<double>(column);
    svg.text({x, first.y - 10}, std::to_string(column), {Anchor::middle, kDigits, kFaintInk});
    svg.text({x, bottom + 12}, fmt::format("{}×", ways), verdict_font(ways, Anchor::middle, kDigits));
    down = std::max(down, ways);
  }
  std::size_t along = 0;
  for (Int row = 0; row < offsets.rows; ++row) {
    const std::size_t ways = slots.ways(offsets, row, offsets.rows, offsets.columns);
    const double y = first.centre().y + first.height * static_cast<double>(row);
    svg.text({first.x - 8, y}, std::to_string(row), label);
    svg.text({right + 8, y}, fmt::format("{}×", ways), verdict_font(ways, Anchor::start, kDigits));
    along = std::max(along, ways);
  }
  svg.text({first.x - 8, bottom + 12}, "ways", label);
  svg.text({right + 8, first.y - 10}, "ways", {Anchor::start, kDigits, kFaintInk});

  constexpr double kLegendWidth = 640;
  svg.text({kMargin, 22}, name, {Anchor::start, 16, kInk, true});
  svg.text({kMargin, 46},
           fmt::format("Offsets of {}-byte elements, coloured by bank. {} threads at a time read one element each.",
                       element_bytes, slots.count()),
           {Anchor::start, 12, kFaintInk});
  svg.text({kMargin, 70}, "Down a column: " + verdict(down), verdict_font(down, Anchor::start, 13));
  svg.text({kMargin + 240, 70}, "Along a row: " + verdict(along), verdict_font(along, Anchor::start, 13));
  svg.text({first.x - 8, 102}, "bank", label);
  for (int slot = 0; slot < slots.count(); ++slot) {
    const Box swatch{first.x + kLegendWidth * slot / slots.count(), 92, kLegendWidth / slots.count(), 20};
    svg.box(swatch, {slots.colour(slot), "white"});
    svg.text(swatch.centre(), slots.banks_of(slot), {Anchor::middle, kDigits});
  }
  const double width = std::max({right + 40, first.x + kLegendWidth, kMargin + text_width(name.size(), 16)});
  return svg.finish(width + kMargin, bottom + 20 + kMargin, name);
}

}  // namespace raddle::detail::cli
