#include "src/ops/gemm/problem/validate.hpp"

#include <fmt/format.h>

#include "kernels/gemm/names.hpp"

namespace raddle::detail {
namespace {

/// An input, with D's batch count.
Matrix input_of(Name name, const ConstView& view, const ConstView& d, std::int64_t batch, int least_rank = 2) {
  Matrix matrix = checked_matrix(name, view, d.device, least_rank);
  if (matrix.batch != batch && matrix.batch != 1) {
    refuse("{0} is {1} and `D` is {2}, but {0}'s batch count ({3}) must be 1 or equal `D`'s ({4})", name,
           shape_of(view), shape_of(d), matrix.batch, batch);
  }
  matrix.batch = batch;
  return matrix;
}

void check_shapes(const Problem& problem, const ConstView& a, const ConstView& b, const ConstView& d) {
  if (problem.a.columns != problem.b.rows) {
    refuse("`A` is {} and `B` is {}, but `A`'s columns ({}) must equal `B`'s rows ({})", shape_of(a), shape_of(b),
           problem.a.columns, problem.b.rows);
  }
  if (problem.d.rows != problem.a.rows) {
    refuse("`A` is {} and `D` is {}, but `D`'s rows ({}) must equal `A`'s rows ({})", shape_of(a), shape_of(d),
           problem.d.rows, problem.a.rows);
  }
  if (problem.d.columns != problem.b.columns) {
    refuse("`B` is {} and `D` is {}, but `D`'s columns ({}) must equal `B`'s columns ({})", shape_of(b), shape_of(d),
           problem.d.columns, problem.b.columns);
  }
}

void check_types(const Problem& problem) {
  const DType input = problem.a.dtype;
  const DType output = problem.d.dtype;
  if (problem.b.dtype != input && !(is_fp8(input) && is_fp8(problem.b.dtype))) {
    refuse<kUnsupported>("`A` is {} and `B` is {}, but they must have one type, or both be fp8", name_of(input),
                         name_of(problem.b.dtype));
  }
  if (!is_float(input) && input != DType::f64 && input != DType::i8 && !is_fp8(input)) {
    refuse<kUnsupported>("`A` and `B` are {}, but they must be f16, bf16, f32, f64, i8 or fp8", name_of(input));
  }
  if (input == DType::f64) {
    if (output != input)
      refuse<kUnsupported>("`D` is {} and `A` and `B` are f64, but then `D` must be f64", name_of(output));
  } else if (!is_float(output) && !(output == DType::i32 && input == DType::i8) && !(is_fp8(output) && is_fp8(input))) {
    refuse<kUnsupported>(
        "`D` is {} and `A` and `B` are {}, but `D` must be f16, bf16 or f32, or else i32 for i8 inputs, or fp8 for fp8 "
        "ones",
        name_of(output), name_of(input));
  }
  if (output == DType::i32 && problem.activation != Activation::none && problem.activation != Activation::relu) {
    refuse<kUnsupported>("activation is {} and `D` is i32, but an integer output takes only relu",
                         name_of(problem.activation));
  }
}

void check_addend_type(Name name, DType type, DType output) {
  const bool alike = output == DType::i32 || output == DType::f64;
  if (alike ? type != output : !is_float(type)) {
    refuse<kUnsupported>("{0} is {1} and `D` is {2}, but then {0} must be {3}", name, name_of(type), name_of(output),
                         alike ? name_of(output) : "f16, bf16 or f32");
  }
}

/// C, if it may be read.
std::optional<Matrix> c_of(const Epilogue& epilogue, const Scalar& beta, const Problem& problem, const ConstView& d) {
  const bool read = beta.address() != nullptr || beta.value() != 0;
  if (!epilogue.c) {
    if (!read) return std::nullopt;
    refuse("beta is {}, but without `C` it must be 0",
           beta.address() != nullptr ? "on the device" : fmt::format("{}", beta.value()));
  }
  const Matrix c = input_of("C", *epilogue.c, d, problem.batch());
  if (c.rows != problem.m() || c.columns != problem.n()) {
    refuse("`C` is {} and `D` is {}, but `C` must have `D`'s rows and columns", shape_of(*epilogue.c), shape_of(d));
  }
  check_addend_type("C", c.dtype, d.dtype);
  return read ? std::optional(c) : std::nullopt;
}

Matrix bias_of(const ConstView& view, const Problem& problem, const ConstView& d) {
  const Matrix bias = input_of("bias", view, d, problem.batch(), 1);
  const bool per_column = bias.rows == 1 && bias.columns == problem.n();
  const bool per_row = view.rank > 1 && bias.rows == problem.m() && bias.columns == 1;
  if (!per_column && !per_row) {
    refuse("bias is {0} and `D` is {1}, but bias must be {2} or 1x{2} (a value a column) or {3}x1 (a value a row)",
           shape_of(view), shape_of(d), problem.n(), problem.m());
  }
  check_addend_type("bias", bias.dtype, d.dtype);
  return bias;
}

}  // namespace

Arguments::Argument argument_of(Name name, const Scalar& scalar, const Problem& problem) {
  if (scalar.address() != nullptr && scalar.dtype() != problem.scalar_type()) {
    refuse<kUnsupported>("{0} is {1} on the device and `A` is {2}, but then {0} must be {3}", name,
                         name_of(scalar.dtype()), name_of(problem.a.dtype), name_of(problem.scalar_type()));
  }
  return {scalar.address(), scalar.value()};
}

Call validate(const ConstView& a, const ConstView& b, const View& d, const Epilogue& epilogue, const Options& options,
              const Grouping* groups) {
  check_options(options);
  check_enum("activation", epilogue.activation);

  const ConstView output = d;
  Call call{.op = {}, .arguments = {}, .device = d.device};
  Problem& problem = call.op;
  problem.d = checked_matrix("D", output, d.device);
  if (groups != nullptr && groups->count > 0 && d.rank == 2) problem.d.batch = groups->count;
  problem.a = input_of("A", a, output, problem.batch());
  problem.b = input_of("B", b, output, problem.batch());
  problem.activation = epilogue.activation;
  problem.tf32 = options.allow_tf32 && a.dtype == DType::f32;
  check_shapes(problem, a, b, output);
  check_types(problem);
  const Scalar beta = epilogue.beta.given_or(epilogue.c ? 1 : 0);
  problem.c = c_of(epilogue, beta, problem, output);
  if (epilogue.bias) problem.bias = bias_of(*epilogue.bias, problem, output);

  Arguments& arguments = call.arguments;
  arguments[Buffer::a].address = a.data;
  arguments[Buffer::b].address = b.data;
  arguments[Buffer::d].address = d.data;
  if (problem.c) arguments[Buffer::c].address = epilogue.c->data;
  if (epilogue.bias) arguments[Buffer::bias].address = epilogue.bias->data;
  arguments[Buffer::alpha] = argument_of("alpha", epilogue.alpha.given_or(1), problem);
  arguments[Buffer::beta] = argument_of("beta", beta, problem);
  add_fp8(call, epilogue, options, groups);
  if (epilogue.expression) add_expression(call, *epilogue.expression);
  return call;
}

}  // namespace raddle::detail
