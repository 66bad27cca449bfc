#include "cli/pictures/pictures.hpp"

namespace raddle::detail::cli {
namespace {

using layout::Int;

/// A slot is the banks that one element lies in. Shared memory serves each slot once a cycle, so a warp's access to
/// wide elements goes in phases of as many threads as there are slots.
struct Slots {
  int element_bytes;
  int banks_each = std::max(element_bytes / 4, 1);
  int count = 32 / banks_each;
  int sharing_bits = std::max(2 - element_bytes / 2, 0);  // of an offset, which stay within a word

  [[nodiscard]] int of(Int offset) const { return static_cast<int>((offset >> sharing_bits) & (count - 1)); }
  [[nodiscard]] std::string colour(int slot) const { return pale_colour(real(slot) / count); }
  [[nodiscard]] std::string banks(int slot) const {
    return banks_each == 1 ? std::to_string(slot)
                           : fmt::format("{}-{}", slot * banks_each, (slot + 1) * banks_each - 1);
  }

  /// Of the worst phase, when each of `threads` reads the offset that `offset_of` gives. A shared word counts once.
  [[nodiscard]] std::size_t ways(Int threads, const auto& offset_of) const {
    std::size_t most = 0;
    std::map<int, std::set<Int>> words;
    for (Int thread = 0; thread < threads; ++thread) {
      if (thread % count == 0) words.clear();
      std::set<Int>& in_slot = words[of(offset_of(thread))];
      in_slot.insert(offset_of(thread) >> sharing_bits);
      most = std::max(most, in_slot.size());
    }
    return most;
  }
};

/// One period of a swizzle is drawn, with a row for each value of its upper field.
layout::Value drawable(const layout::Value& value) {
  const auto* swizzle = std::get_if<layout::Swizzle>(&value);
  if (swizzle == nullptr) return value;
  const Int columns = Int{1} << (swizzle->base + std::abs(swizzle->shift));
  return layout::SwizzledLayout{
      *swizzle, make_layout(layout::tuple(Int{1} << swizzle->bits, columns), layout::tuple(columns, 1))};
}

}  // namespace

Xml bank_picture(const layout::Value& value, int element_bytes) {
  constexpr Int kMostCells = 16384;
  constexpr double kMargin = 16;
  constexpr double kLegendWidth = 640;
  constexpr double kDigits = 10;  // their size
  const std::string name = layout::to_string(value);
  const std::optional<layout::OffsetGrid> grid = layout::offset_grid(drawable(value));
  refuse_if(!grid, "--svg draws a layout or a swizzle, but the result is {}", name);
  const auto& [rows, columns, offset_at] = *grid;
  refuse_if(rows * columns > kMostCells, "--svg draws at most {} offsets, but {} has {}", kMostCells, name,
            rows * columns);
  const Slots slots{element_bytes};
  double width = text_width("000", kDigits) + 4;
  for (Int index = 0; index < rows * columns; ++index)
    width = std::max(width, text_width(offset_at(index % rows, index / rows), kDigits) + 4);
  const auto cell = [&](Int row, Int column) {
    return Box{64 + width * real(column), 150 + 22 * real(row), width, 22};
  };
  const auto verdict_font = [](std::size_t ways, const char* anchor, double size) {
    return Font{anchor, size, ways > 1 ? kBad : kGood, ways > 1};
  };

  Svg svg;
  std::size_t along = 0;
  std::size_t down = 0;
  for (Int row = 0; row < rows; ++row) {
    const std::size_t ways = slots.ways(columns, std::bind_front(offset_at, row));
    along = std::max(along, ways);
    svg.text(cell(row, -1).centre(), row, {"middle", kDigits});
    svg.text(cell(row, columns).centre(), fmt::format("{}×", ways), verdict_font(ways, "middle", kDigits));
    for (Int column = 0; column < columns; ++column) {
      const Int offset = offset_at(row, column);
      svg.box(cell(row, column), {slots.colour(slots.of(offset)), "white"},
              fmt::format("({},{}): offset {}, bank {}", row, column, offset, slots.banks(slots.of(offset))));
      svg.text(cell(row, column).centre(), offset, {"middle", kDigits, kInk});
    }
  }
  for (Int column = 0; column < columns; ++column) {
    const std::size_t ways = slots.ways(rows, [&](Int row) { return grid->at(row, column); });
    down = std::max(down, ways);
    svg.text(cell(-1, column).centre(), column, {"middle", kDigits});
    svg.text(cell(rows, column).centre(), fmt::format("{}×", ways), verdict_font(ways, "middle", kDigits));
  }
  for (const Box& corner : {cell(rows, -1), cell(-1, columns)}) svg.text(corner.centre(), "ways", {"middle", kDigits});

  const auto verdict = [](std::size_t ways) { return ways > 1 ? fmt::format("{}-way conflict", ways) : "no conflict"; };
  svg.text({kMargin, 22}, name, {"start", 16, kInk, true});
  svg.text({kMargin, 46},
           fmt::format("Offsets of {}-byte elements, coloured by bank. {} threads at a time read one element each.",
                       element_bytes, slots.count),
           {"start", 12});
  svg.text({kMargin, 70}, "Down a column: " + verdict(down), verdict_font(down, "start", 13));
  svg.text({kMargin + 240, 70}, "Along a row: " + verdict(along), verdict_font(along, "start", 13));
  svg.text({56, 102}, "bank", {"end", kDigits});
  for (int slot = 0; slot < slots.count; ++slot) {
    const Box swatch{64 + kLegendWidth * slot / slots.count, 92, kLegendWidth / slots.count, 20};
    svg.box(swatch, {slots.colour(slot), "white"});
    svg.text(swatch.centre(), slots.banks(slot), {"middle", kDigits, kInk});
  }
  const Box end = cell(rows + 1, columns + 1);
  return svg.finish(std::max({end.x, 64 + kLegendWidth, kMargin + text_width(name, 16)}) + kMargin, end.y + kMargin,
                    name);
}

}  // namespace raddle::detail::cli
