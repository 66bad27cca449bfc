#include "src/layout/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <vector>

namespace raddle::detail::layout {

std::string to_string(const IntTuple& t) {
  if (t.leaf_count() == 0) return "()";
  std::string text;
  for (int i = 0; i < t.leaf_count(); ++i) {
    if (i > 0) text += ',';
    text.append(static_cast<std::size_t>(t.opens_before(i)), '(');
    text += t.leaf(i) == kAll ? "_" : std::to_string(t.leaf(i));
    text.append(static_cast<std::size_t>(t.closes_after(i)), ')');
  }
  return text;
}

std::string to_string(const Layout& l) { return fmt::format("{}:{}", to_string(l.shape()), to_string(l.stride())); }

std::string to_string(const Tiler& tiler) {
  if (tiler.is_whole()) return to_string(tiler.layout());
  std::string modes;
  for (int i = 0; i < tiler.rank(); ++i) {
    if (i > 0) modes += ',';
    modes += to_string(tiler.mode(i));
  }
  return fmt::format("({})", modes);
}

std::string to_string(const Swizzle& s) { return fmt::format("swizzle({},{},{})", s.bits, s.base, s.shift); }

std::string to_string(const SwizzledLayout& l) {
  const std::string offset = l.offset == 0 ? "" : fmt::format(" o {}", l.offset);
  return fmt::format("{}{} o {}", to_string(l.swizzle), offset, to_string(l.layout));
}

std::string to_string(const Slice& s) { return fmt::format("{} + {}", to_string(s.layout), s.offset); }

std::string to_string(const Value& value) {
  return std::visit([](const auto& held) { return to_string(held); }, value);
}

std::optional<OffsetGrid> offset_grid(const Value& value) {
  const auto grid = [](const Layout& l, auto offset_of) {
    const Int rows = rank(l) > 1 ? size(l.mode(0)) : 1;
    return OffsetGrid{rows, size(l) / rows, [=](Int row, Int column) { return offset_of(row + column * rows); }};
  };
  if (const auto* l = std::get_if<Layout>(&value)) return grid(*l, *l);
  if (const auto* l = std::get_if<SwizzledLayout>(&value)) return grid(l->layout, *l);
  const auto* s = std::get_if<Slice>(&value);
  if (s == nullptr) return std::nullopt;
  return grid(s->layout, [slice = *s](Int index) { return checked_add(slice.offset, slice.layout(index)); });
}

std::string offset_table(const Value& value) {
  const std::optional<OffsetGrid> grid = offset_grid(value);
  if (!grid || grid->rows > kMaxTableRows || grid->columns > kMaxTableColumns) return {};
  std::vector<std::string> cells;
  for (Int row = 0; row < grid->rows; ++row) {
    for (Int column = 0; column < grid->columns; ++column) cells.push_back(std::to_string(grid->at(row, column)));
  }
  const std::size_t width = std::ranges::max(cells, {}, &std::string::size).size();
  std::string table;
  for (Int count = 0; const std::string& cell : cells) {
    table += fmt::format("{:>{}}{}", cell, width, ++count % grid->columns == 0 ? '\n' : ' ');
  }
  return table;
}

}  // namespace raddle::detail::layout
