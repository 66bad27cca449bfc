#include "cli/layout/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <vector>

namespace raddle::detail::layout {
namespace {

// `adjust` turns an offset of `l` into the one to show.
template <class Adjust>
std::string tabulate(const Layout& l, const Adjust& adjust) {
  const Int rows = rank(l) > 1 ? size(l.mode(0)) : 1;
  const Int columns = size(l) / rows;
  if (rows > kMaxTableRows || columns > kMaxTableColumns) return {};

  std::vector<std::string> cells;
  std::size_t width = 0;
  for (Int index = 0; index < size(l); ++index) {
    cells.push_back(std::to_string(adjust(l(index))));
    width = std::max(width, cells.back().size());
  }
  std::string table;
  for (Int row = 0; row < rows; ++row) {
    for (Int column = 0; column < columns; ++column) {
      table += fmt::format("{:>{}}", cells[static_cast<std::size_t>(row + column * rows)], width);
      table += column + 1 < columns ? ' ' : '\n';
    }
  }
  return table;
}

}  // namespace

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

std::string offset_table(const Value& value) {
  if (const auto* l = std::get_if<Layout>(&value)) return tabulate(*l, [](Int offset) { return offset; });
  if (const auto* l = std::get_if<SwizzledLayout>(&value)) {
    return tabulate(l->layout, [l](Int offset) { return l->swizzle(checked_add(l->offset, offset)); });
  }
  if (const auto* s = std::get_if<Slice>(&value)) {
    return tabulate(s->layout, [s](Int offset) { return s->offset + offset; });
  }
  return {};
}

}  // namespace raddle::detail::layout
