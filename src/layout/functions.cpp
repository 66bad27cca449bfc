#include "src/layout/functions.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>

#include "src/layout/text.hpp"

namespace raddle::detail::layout {
namespace {

// Reads each argument as the kind that the function needs.
class Arguments {
 public:
  explicit Arguments(const std::vector<Value>& values) : values_(values) {}

  std::size_t count() const { return values_.size(); }

  template <class Kind>
  const Kind* get_if(std::size_t i) const {
    return std::get_if<Kind>(&values_.at(i));
  }

  const IntTuple& coordinate(std::size_t i) const { return get<IntTuple>(i, "an integer or a tuple of integers"); }

  const IntTuple& tuple(std::size_t i) const {
    const IntTuple& t = coordinate(i);
    for (int leaf = 0; leaf < t.leaf_count(); ++leaf) {
      if (t.leaf(leaf) == kAll) wrong_kind(i, "free of '_', which only slice takes");
    }
    return t;
  }

  Int integer(std::size_t i) const {
    if (!get<IntTuple>(i, "an integer").is_integer()) wrong_kind(i, "an integer");
    return tuple(i).leaf(0);
  }

  const Layout& layout(std::size_t i) const { return get<Layout>(i, "a layout (shape:stride)"); }

  Tiler tiler(std::size_t i) const {
    if (const auto* l = get_if<Layout>(i)) return *l;
    if (get_if<IntTuple>(i) != nullptr) return tuple(i);
    return get<Tiler>(i, "a layout, a shape or a tuple of layouts");
  }

  // Arguments `first` onwards as one tuple, so that f(l, 1, 2) and f(l, (1,2)) are the same call.
  IntTuple tuple_from(std::size_t first) const {
    if (first + 1 == count()) return tuple(first);
    IntTuple result;
    for (std::size_t i = first; i < count(); ++i) result.append(tuple(i));
    return result;
  }

  // Calls `operation` on the first argument, a layout with or without a swizzle.
  template <class Operation>
  Value on_any_layout(const Operation& operation) const {
    if (const auto* swizzled = get_if<SwizzledLayout>(0)) return operation(*swizzled);
    return operation(layout(0));
  }

  // The first argument if it is a shape, or else its shape.
  const IntTuple& shape() const {
    if (const auto* swizzled = get_if<SwizzledLayout>(0)) return swizzled->layout.shape();
    return get_if<IntTuple>(0) != nullptr ? tuple(0) : layout(0).shape();
  }

 private:
  template <class Kind>
  const Kind& get(std::size_t i, std::string_view kind) const {
    const Kind* held = get_if<Kind>(i);
    if (held == nullptr) wrong_kind(i, kind);
    return *held;
  }

  [[noreturn]] void wrong_kind(std::size_t i, std::string_view kind) const {
    throw LayoutError(fmt::format("item {} is {}, but must be {}", i + 1, to_string(values_[i]), kind));
  }

  const std::vector<Value>& values_;
};

using Args = const Arguments&;

Value call_at(Args a) {
  if (const auto* swizzle = a.get_if<Swizzle>(0); swizzle != nullptr && a.count() == 2) {
    if (a.integer(1) < 0) refuse("the offset {} must not be negative", a.integer(1));
    return IntTuple((*swizzle)(a.integer(1)));
  }
  return a.on_any_layout([&](const auto& l) { return IntTuple(l(a.tuple_from(1))); });
}

Value call_coalesce(Args a) {
  return a.on_any_layout([&](const auto& l) { return coalesce(l, a.count() == 2 ? a.tuple(1) : IntTuple(1)); });
}

Value call_complement(Args a) {
  return a.count() == 2 ? complement(a.layout(0), a.integer(1)) : complement(a.layout(0));
}

Value call_composition(Args a) {
  if (const auto* swizzle = a.get_if<Swizzle>(0)) return composition(*swizzle, a.layout(1));
  return a.on_any_layout([&](const auto& l) { return composition(l, a.tiler(1)); });
}

Value call_concat(Args a) {
  Layout result;
  for (std::size_t i = 0; i < a.count(); ++i) result.append(a.layout(i));
  return result;
}

Value call_cosize(Args a) {
  return a.on_any_layout([](const auto& l) { return IntTuple(cosize(l)); });
}

Value call_flatten(Args a) {
  if (a.get_if<IntTuple>(0) != nullptr) return flatten(a.tuple(0));
  return flatten(a.layout(0));
}

Value call_make_layout(Args a) {
  return a.count() == 2 ? make_layout(a.tuple(0), a.tuple(1)) : make_layout(a.tuple(0));
}

Value call_mode(Args a) {
  return a.on_any_layout([&](const auto& l) { return l.mode(a.integer(1)); });
}

Value call_tile_to_shape(Args a) {
  const IntTuple order = a.count() == 3 ? a.tuple(2) : IntTuple();
  return a.on_any_layout([&](const auto& l) { return tile_to_shape(l, a.tuple(1), order); });
}

// A divide keeps a swizzle outside its result.
template <Layout (*Divide)(const Layout&, const Tiler&)>
Value call_divide(Args a) {
  if (const auto* l = a.get_if<SwizzledLayout>(0)) return l->over(Divide(l->layout, a.tiler(1)));
  return Divide(a.layout(0), a.tiler(1));
}

struct Function {
  std::string_view name;
  std::size_t least_arguments;
  std::size_t most_arguments;
  Value (*call)(Args);
};

constexpr Function kFunctions[] = {
    {"append", 2, 2, [](Args a) -> Value { return append(a.layout(0), a.layout(1)); }},
    {"at", 2, kMaxLeaves + 1, call_at},
    {"blocked_product", 2, 2, [](Args a) -> Value { return blocked_product(a.layout(0), a.layout(1)); }},
    {"coalesce", 1, 2, call_coalesce},
    {"compatible", 2, 2, [](Args a) -> Value { return IntTuple(compatible(a.tuple(0), a.tuple(1)) ? 1 : 0); }},
    {"complement", 1, 2, call_complement},
    {"composition", 2, 2, call_composition},
    {"concat", 1, kMaxLeaves, call_concat},
    {"cosize", 1, 1, call_cosize},
    {"crd2idx", 2, 2, [](Args a) -> Value { return IntTuple(crd2idx(a.tuple(0), a.tuple(1))); }},
    {"depth", 1, 1, [](Args a) -> Value { return IntTuple(depth(a.shape())); }},
    {"downcast", 2, 2, [](Args a) -> Value { return downcast(a.layout(0), a.integer(1)); }},
    {"filter", 1, 1, [](Args a) -> Value { return filter(a.layout(0)); }},
    {"flat_divide", 2, 2, call_divide<flat_divide>},
    {"flat_product", 2, 2, [](Args a) -> Value { return flat_product(a.layout(0), a.tiler(1)); }},
    {"flatten", 1, 1, call_flatten},
    {"group", 3, 3, [](Args a) -> Value { return group(a.layout(0), a.integer(1), a.integer(2)); }},
    {"idx2crd", 2, 2, [](Args a) -> Value { return idx2crd(a.integer(0), a.tuple(1)); }},
    {"left_inverse", 1, 1, [](Args a) -> Value { return left_inverse(a.layout(0)); }},
    {"logical_divide", 2, 2, call_divide<logical_divide>},
    {"logical_product", 2, 2, [](Args a) -> Value { return logical_product(a.layout(0), a.tiler(1)); }},
    {"make_layout", 1, 2, call_make_layout},
    {"make_ordered_layout", 2, 2, [](Args a) -> Value { return make_ordered_layout(a.tuple(0), a.tuple(1)); }},
    {"mode", 2, 2, call_mode},
    {"prepend", 2, 2, [](Args a) -> Value { return prepend(a.layout(0), a.layout(1)); }},
    {"raked_product", 2, 2, [](Args a) -> Value { return raked_product(a.layout(0), a.layout(1)); }},
    {"rank", 1, 1, [](Args a) -> Value { return IntTuple(rank(a.shape())); }},
    {"replace", 3, 3, [](Args a) -> Value { return replace(a.layout(0), a.integer(1), a.layout(2)); }},
    {"right_inverse", 1, 1, [](Args a) -> Value { return right_inverse(a.layout(0)); }},
    {"select", 2, kMaxLeaves + 1, [](Args a) -> Value { return select(a.layout(0), a.tuple_from(1)); }},
    {"size", 1, 1, [](Args a) -> Value { return IntTuple(size(make_layout(a.shape()))); }},
    {"slice", 2, 2, [](Args a) -> Value { return slice(a.layout(0), a.coordinate(1)); }},
    {"swizzle", 3, 3, [](Args a) -> Value { return Swizzle(a.integer(0), a.integer(1), a.integer(2)); }},
    {"take", 3, 3, [](Args a) -> Value { return take(a.layout(0), a.integer(1), a.integer(2)); }},
    {"tile_to_shape", 2, 3, call_tile_to_shape},
    {"tiled_divide", 2, 2, call_divide<tiled_divide>},
    {"tiled_product", 2, 2, [](Args a) -> Value { return tiled_product(a.layout(0), a.tiler(1)); }},
    {"upcast", 2, 2, [](Args a) -> Value { return upcast(a.layout(0), a.integer(1)); }},
    {"zip", 2, 2, [](Args a) -> Value { return zip(a.layout(0), a.layout(1)); }},
    {"zipped_divide", 2, 2, call_divide<zipped_divide>},
    {"zipped_product", 2, 2, [](Args a) -> Value { return zipped_product(a.layout(0), a.tiler(1)); }},
};

const Function& find_function(std::string_view name) {
  for (const Function& function : kFunctions) {
    if (function.name == name) return function;
  }
  throw LayoutError(fmt::format("unknown function '{:.40}'; the functions are {}", name, function_names()));
}

// The call with its arguments evaluated, and then the rule that it broke.
std::string describe_failure(std::string_view name, const std::vector<Value>& arguments, std::string_view rule) {
  std::string listed;
  for (const Value& argument : arguments) {
    if (!listed.empty()) listed += ", ";
    listed += to_string(argument);
  }
  if (const std::string own_prefix = fmt::format("{}: ", name); rule.starts_with(own_prefix)) {
    rule.remove_prefix(own_prefix.size());
  }
  return fmt::format("{}({}): {}", name, listed, rule);
}

}  // namespace

Value call_function(std::string_view name, const std::vector<Value>& arguments) {
  const Function& function = find_function(name);
  const std::size_t least = function.least_arguments;
  const std::size_t most = function.most_arguments;
  if (arguments.size() < least || arguments.size() > most) {
    const std::string expected = least == most ? std::to_string(most) : fmt::format("{} to {}", least, most);
    throw LayoutError(fmt::format("{} takes {} argument{}, but was given {}", name, expected, most == 1 ? "" : "s",
                                  arguments.size()));
  }
  try {
    return function.call(Arguments(arguments));
  } catch (const LayoutError& error) {
    throw LayoutError(describe_failure(name, arguments, error.what()));
  }
}

Value make_tuple_value(const std::vector<Value>& items) {
  const Arguments reader(items);
  if (std::all_of(items.begin(), items.end(), [](const Value& v) { return std::holds_alternative<IntTuple>(v); })) {
    IntTuple result;
    for (std::size_t i = 0; i < items.size(); ++i) result.append(reader.coordinate(i));
    return result;
  }
  Tiler result;
  for (std::size_t i = 0; i < items.size(); ++i) result.append(reader.tiler(i));
  return result;
}

std::string function_names() {
  std::string names;
  for (const Function& function : kFunctions) {
    if (!names.empty()) names += ", ";
    names += function.name;
  }
  return names;
}

}  // namespace raddle::detail::layout
