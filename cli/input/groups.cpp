#include "cli/input/groups.hpp"

#include <algorithm>
#include <utility>

#include "raddle/error.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

// A list's table has a row for each GEMM: M, N and K, then the addresses and the leading dimensions of A, B, D and C.
constexpr i64 kFirstAddress = 3;
constexpr i64 kFirstLd = 7;
constexpr i64 kListColumns = 11;

i64 padded(i64 rows, i64 columns) { return round_up(rows * columns, kListAlignment); }

/// From element (`row`, `column`) onwards of a packed matrix that starts at `offset`.
Place place_in(const Tensor& tensor, i64 rows, i64 columns, i64 offset, i64 row = 0, i64 column = 0) {
  const auto [row_stride, column_stride] = packed_strides(tensor.order, rows, columns);
  return {offset + row * row_stride + column * column_stride, row_stride, column_stride};
}

void check_form(const Workload& workload) {
  const auto refuse = [](const std::string& message) { throw Error(Error::Kind::unsupported_type, message); };
  if (workload.tf32) refuse("the inputs are tf32, but those of a grouped product must be f16, bf16, f32 or fp8");
  if (workload.bias && workload.bias->order != Order::row) {
    refuse("--bias is a column, but that of a grouped product must be a row");
  }
  if (workload.form != Form::list) return;
  const std::string list = "groups that share neither N and K nor M and N run as a list, ";
  if (workload.data.distribution.kind == Distribution::Kind::identity) refuse(list + "whose --dist cannot be identity");
  if (workload.bias) refuse(list + "which has no --bias");
  if (workload.b.type != workload.a.type) refuse(list + "whose --A and --B must have one type");
  if (workload.d.order != Order::row) refuse(list + "whose --D must be row-major");
  if (workload.c && (workload.c->order != Order::row || workload.c->type != workload.d.type)) {
    refuse(list + "whose --C must be like its --D");
  }
}

}  // namespace

bool all_share(const std::vector<Shape>& groups, i64 Shape::*size) {
  return std::all_of(groups.begin(), groups.end(), [&](const Shape& shape) { return shape.*size == groups[0].*size; });
}

Form form_for(const std::vector<Shape>& groups) {
  if (!all_share(groups, &Shape::n)) return Form::list;
  if (all_share(groups, &Shape::k)) return Form::rows;
  return all_share(groups, &Shape::m) ? Form::depth : Form::list;
}

Workload with_groups(Workload types, Form form, std::vector<Shape> groups) {
  types.m = types.n = types.k = 0;
  types.batch = 1;
  for (const Shape& shape : groups) {
    types.m = form == Form::rows ? types.m + shape.m : std::max(types.m, shape.m);
    types.n = std::max(types.n, shape.n);
    types.k = form == Form::depth ? types.k + shape.k : std::max(types.k, shape.k);
  }
  types.form = form;
  types.groups = std::move(groups);
  return types;
}

std::vector<Part> parts_of(const Workload& workload) {
  const i64 m = workload.m;
  const i64 n = workload.n;
  const i64 k = workload.k;
  const Tensor c = workload.c.value_or(workload.d);
  std::vector<Part> parts;
  i64 start = 0;  // along the axis that the groups divide
  i64 next_a = 0;
  i64 next_b = 0;
  i64 next_d = 0;
  for (const Shape& shape : workload.groups) {
    const auto group = static_cast<i64>(parts.size());
    const Place bias{group * n, 0, 1};
    if (workload.form == Form::rows) {
      parts.push_back({shape, place_in(workload.a, m, k, 0, start), place_in(workload.b, k, n, group * k * n),
                       place_in(c, m, n, 0, start), bias, place_in(workload.d, m, n, 0, start)});
      start += shape.m;
    } else if (workload.form == Form::masked) {
      parts.push_back({shape, place_in(workload.a, m, k, group * m * k), place_in(workload.b, k, n, group * k * n),
                       place_in(c, m, n, group * m * n), bias, place_in(workload.d, m, n, group * m * n)});
    } else if (workload.form == Form::depth) {
      parts.push_back({shape, place_in(workload.a, m, k, 0, 0, start), place_in(workload.b, k, n, 0, start),
                       place_in(c, m, n, group * m * n), bias, place_in(workload.d, m, n, group * m * n)});
      start += shape.k;
    } else {
      const Place d = place_in(workload.d, shape.m, shape.n, next_d);
      parts.push_back({shape, place_in(workload.a, shape.m, shape.k, next_a),
                       place_in(workload.b, shape.k, shape.n, next_b), d, Place{}, d});
      next_a += padded(shape.m, shape.k);
      next_b += padded(shape.k, shape.n);
      next_d += padded(shape.m, shape.n);
    }
  }
  return parts;
}

Views grouped_views(const Workload& workload, Device device) {
  check_form(workload);
  const auto count = static_cast<i64>(workload.groups.size());
  const bool list = workload.form == Form::list;
  const Shape whole{workload.m, workload.n, workload.k};
  // An operand has a matrix for each group unless the groups divide one of its axes.
  i64 Shape::*const divided = workload.form == Form::rows    ? &Shape::m
                              : workload.form == Form::depth ? &Shape::k
                                                             : nullptr;
  const auto operand = [&](const Tensor& tensor, i64 Shape::*rows, i64 Shape::*columns) -> View {
    if (!list) {
      const auto batch = rows == divided || columns == divided ? std::nullopt : std::optional(count);
      return packed(tensor, batch, whole.*rows, whole.*columns, device);
    }
    i64 elements = 0;
    for (const Shape& shape : workload.groups) elements += padded(shape.*rows, shape.*columns);
    return {nullptr, tensor.type, {elements}, {1}, device};
  };

  Views views{operand(workload.a, &Shape::m, &Shape::k),
              operand(workload.b, &Shape::k, &Shape::n),
              operand(workload.d, &Shape::m, &Shape::n),
              {.alpha = workload.alpha, .beta = workload.beta, .activation = workload.activation}};
  if (workload.c) views.epilogue.c = operand(*workload.c, &Shape::m, &Shape::n);
  if (workload.bias) views.epilogue.bias = packed(*workload.bias, std::nullopt, count, workload.n, device);
  views.table = list ? row_major<const void>(nullptr, DType::i64, count, kListColumns, device)
                     : ConstView(nullptr, DType::i64, {count}, {1}, device);
  return views;
}

std::vector<i64> table_contents(const Workload& workload, const Views& views) {
  std::vector<i64> table;
  if (workload.form != Form::list) {
    for (const Shape& shape : workload.groups) table.push_back(workload.form == Form::depth ? shape.k : shape.m);
    return table;
  }
  const auto address = [](const ConstView& view, const Place& place) {
    return reinterpret_cast<i64>(view.data) + place.offset * size_of(view.dtype);
  };
  const auto ld = [](const Tensor& tensor, const Place& place) {
    return tensor.order == Order::row ? place.row_stride : place.column_stride;
  };
  const ConstView c = views.epilogue.c.value_or(views.d);
  for (const Part& part : parts_of(workload)) {
    table.insert(table.end(), {part.shape.m, part.shape.n, part.shape.k, address(views.a, part.a),
                               address(views.b, part.b), address(views.d, part.d), address(c, part.c),
                               ld(workload.a, part.a), ld(workload.b, part.b), part.d.row_stride, part.c.row_stride});
  }
  return table;
}

Groups groups_of(const Views& views) { return {.numbers = views.table.value(), .padded = false}; }

GemmList list_of(const Workload& workload, const Views& views) {
  const auto columns = [&views](i64 first, i64 count) {
    ConstView view = views.table.value();
    if (view.data != nullptr) view.data = static_cast<const i64*>(view.data) + first;
    view.shape[1] = count;
    return view;
  };
  const i64 operands = workload.c ? 4 : 3;
  return {.shapes = columns(0, 3),
          .addresses = columns(kFirstAddress, operands),
          .pitches = columns(kFirstLd, operands),
          .input = workload.a.type,
          .output = workload.d.type,
          .a_column_major = workload.a.order == Order::column,
          .b_column_major = workload.b.order == Order::column,
          .alpha = workload.alpha,
          .beta = workload.beta,
          .activation = workload.activation};
}

}  // namespace raddle::detail::cli
