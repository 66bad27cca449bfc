#include "src/plan/validate.hpp"

#include <fmt/format.h>

#include <span>

#include "src/joined.hpp"
#include "src/plan/names.hpp"
#include "src/plan/overlap.hpp"
#include "src/plan/refuse.hpp"

namespace raddle::detail {
namespace {

constexpr auto kUnsupported = Error::Kind::unsupported_type;
constexpr std::uintptr_t kVectorBytes = 16;

bool aligned(const void* pointer, std::uintptr_t power_of_two) {
  return (reinterpret_cast<std::uintptr_t>(pointer) & (power_of_two - 1)) == 0;
}

std::string shape_of(const ConstView& view) {
  return joined(std::span(view.shape).first(static_cast<std::size_t>(view.rank)), "x");
}

std::string strides_of(const ConstView& view) {
  return fmt::format("({})", joined(std::span(view.strides).first(static_cast<std::size_t>(view.rank)), ", "));
}

template <class Enum>
void check_enum(std::string_view name, Enum value) {
  if (static_cast<std::size_t>(value) >= names<Enum>().size()) {
    refuse_gemm("{} is {}, but it must be one of its enumeration's {} values", name, static_cast<int>(value),
                names<Enum>().size());
  }
}

void check_not_negative(std::string_view name, int value) {
  if (value < 0) refuse_gemm("{} is {}, but it must be positive, or 0 to leave it open", name, value);
}

void check_options(const Options& options) {
  check_not_negative("sm_limit", options.sm_limit);
  check_not_negative("schedule.slices", options.schedule.slices);
  check_not_negative("schedule.raster_group", options.schedule.raster_group);
  check_enum("schedule.split", options.schedule.split);
  check_enum("schedule.raster", options.schedule.raster);
  const int arch = options.arch;
  if (arch != 0 && arch != 80 && arch != 86 && arch != 89 && arch != 90) {
    refuse_gemm("arch is {}, but it must be 80, 86, 89, 90, or 0 for the device's own", arch);
  }
  if (options.workspace == nullptr && options.workspace_bytes != 0) {
    refuse_gemm("workspace is null, but workspace_bytes is {}", options.workspace_bytes);
  }
}

void check_device(std::string_view name, Device device) {
  if (device.kind > Device::Kind::sim) {
    refuse_gemm("{}'s device kind is {}, but it must be cpu, cuda or sim", name, static_cast<int>(device.kind));
  }
  if (device.index < 0 || (device.kind != Device::Kind::cuda && device.index != 0)) {
    refuse_gemm("{}'s device index is {}, but it must be 0, or the number of a GPU", name, device.index);
  }
}

/// Checks what concerns one view alone. Its axes are read from the last: columns, rows, batch.
Matrix matrix_of(std::string_view name, const ConstView& view, Device device, int least_rank = 2) {
  if (view.rank < least_rank || view.rank > 3) {
    refuse_gemm("{} has rank {}, but it must have rank {}2 or 3", name, view.rank, least_rank == 1 ? "1, " : "");
  }
  if (view.dtype > DType::i64) {
    refuse_gemm<kUnsupported>("{}'s dtype is {}, which is no element type", name, static_cast<int>(view.dtype));
  }
  check_device(name, view.device);
  if (view.device != device) {
    refuse_gemm("{} is on {} and D is on {}, but all operands must be on one device", name, device_name(view.device),
                device_name(device));
  }

  std::array<std::int64_t, 3> extents{1, 1, 1};
  std::array<std::int64_t, 3> strides{};
  const auto rank = static_cast<std::size_t>(view.rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const std::int64_t extent = view.shape[axis];
    if (extent < 0 || extent > kMaxExtent) {
      refuse_gemm("{} is {}, but each extent must be from 0 to {}", name, shape_of(view), kMaxExtent);
    }
    extents[3 - rank + axis] = extent;
    strides[3 - rank + axis] = extent > 1 ? view.strides[axis] : 0;
  }
  Matrix matrix{.dtype = view.dtype, .rows = extents[1], .columns = extents[2], .batch = extents[0]};
  if (matrix.empty()) return matrix;

  matrix.batch_stride = strides[0];
  matrix.row_stride = strides[1];
  matrix.column_stride = strides[2];
  matrix.base_aligned = aligned(view.data, kVectorBytes);
  if (!reach_of(matrix)) {
    refuse_gemm("{} is {} with strides {}, but its byte offsets must fit in 63 bits", name, shape_of(view),
                strides_of(view));
  }
  return matrix;
}

/// An input, with D's batch count.
Matrix input_of(std::string_view name, const ConstView& view, const ConstView& d, std::int64_t batch,
                int least_rank = 2) {
  Matrix matrix = matrix_of(name, view, d.device, least_rank);
  if (matrix.batch != batch && matrix.batch != 1) {
    refuse_gemm("{0} is {1} and D is {2}, but {0}'s batch count ({3}) must be 1 or equal D's ({4})", name,
                shape_of(view), shape_of(d), matrix.batch, batch);
  }
  matrix.batch = batch;
  return matrix;
}

void check_shapes(const Problem& problem, const ConstView& a, const ConstView& b, const ConstView& d) {
  if (problem.a.columns != problem.b.rows) {
    refuse_gemm("A is {} and B is {}, but A's columns ({}) must equal B's rows ({})", shape_of(a), shape_of(b),
                problem.a.columns, problem.b.rows);
  }
  if (problem.d.rows != problem.a.rows) {
    refuse_gemm("A is {} and D is {}, but D's rows ({}) must equal A's rows ({})", shape_of(a), shape_of(d),
                problem.d.rows, problem.a.rows);
  }
  if (problem.d.columns != problem.b.columns) {
    refuse_gemm("B is {} and D is {}, but D's columns ({}) must equal B's columns ({})", shape_of(b), shape_of(d),
                problem.d.columns, problem.b.columns);
  }
}

bool is_float(DType type) { return type == DType::f16 || type == DType::bf16 || type == DType::f32; }

void check_types(const Problem& problem) {
  const DType input = problem.a.dtype;
  const DType output = problem.d.dtype;
  if (problem.b.dtype != input) {
    refuse_gemm<kUnsupported>("A is {} and B is {}, but they must have one type", name_of(input),
                              name_of(problem.b.dtype));
  }
  if (!is_float(input) && input != DType::i8) {
    refuse_gemm<kUnsupported>("A and B are {}, but they must be f16, bf16, f32 or i8", name_of(input));
  }
  if (!is_float(output) && !(output == DType::i32 && input == DType::i8)) {
    refuse_gemm<kUnsupported>("D is {} and A and B are {}, but D must be f16, bf16 or f32, or i32 for i8 inputs",
                              name_of(output), name_of(input));
  }
  if (output == DType::i32 && problem.activation != Activation::none && problem.activation != Activation::relu) {
    refuse_gemm<kUnsupported>("activation is {} and D is i32, but an integer output takes only relu",
                              name_of(problem.activation));
  }
}

void check_addend_type(std::string_view name, DType type, DType output) {
  if (output == DType::i32 ? type != DType::i32 : !is_float(type)) {
    refuse_gemm<kUnsupported>("{0} is {1} and D is {2}, but then {0} must be {3}", name, name_of(type), name_of(output),
                              output == DType::i32 ? "i32" : "f16, bf16 or f32");
  }
}

/// C, if it may be read.
std::optional<Matrix> c_of(const Epilogue& epilogue, const Problem& problem, const ConstView& d) {
  const bool read = epilogue.beta.address() != nullptr || epilogue.beta.value() != 0;
  if (!epilogue.c) {
    if (!read) return std::nullopt;
    refuse_gemm("beta is {}, but without C it must be 0",
                epilogue.beta.address() != nullptr ? "on the device" : fmt::format("{}", epilogue.beta.value()));
  }
  const Matrix c = input_of("C", *epilogue.c, d, problem.batch());
  if (c.rows != problem.m() || c.columns != problem.n()) {
    refuse_gemm("C is {} and D is {}, but C must have D's rows and columns", shape_of(*epilogue.c), shape_of(d));
  }
  check_addend_type("C", c.dtype, d.dtype);
  return read ? std::optional(c) : std::nullopt;
}

Matrix bias_of(const ConstView& view, const Problem& problem, const ConstView& d) {
  const Matrix bias = input_of("bias", view, d, problem.batch(), 1);
  const bool per_column = bias.rows == 1 && bias.columns == problem.n();
  const bool per_row = view.rank > 1 && bias.rows == problem.m() && bias.columns == 1;
  if (!per_column && !per_row) {
    refuse_gemm("bias is {0} and D is {1}, but bias must be {2} or 1x{2} (a value a column) or {3}x1 (a value a row)",
                shape_of(view), shape_of(d), problem.n(), problem.m());
  }
  check_addend_type("bias", bias.dtype, d.dtype);
  return bias;
}

constexpr Matrix kReport{.dtype = DType::i32, .rows = 1, .columns = 1};

template <class Visit>
void for_each_number(const Call& call, const Visit& visit) {
  const std::optional<Grouping>& groups = call.problem.groups;
  if (!groups || groups->numbers.empty()) return;
  if (groups->form != Grouped::list) return visit("groups.numbers", call.arguments.numbers, groups->numbers);
  visit("shapes", call.arguments.numbers, groups->numbers);
  visit("addresses", call.arguments.addresses, groups->addresses);
  visit("pitches", call.arguments.pitches, groups->pitches);
}

/// Calls visit(name, pointer, matrix) for all the memory that the call reads.
template <class Visit>
void for_each_input(const Call& call, const Visit& visit) {
  static constexpr Matrix kScalar{.dtype = DType::f32, .rows = 1, .columns = 1};
  const auto& [problem, arguments, device] = call;
  for_each_number(call, visit);
  if (problem.k() > 0) {
    visit("A", arguments.a, problem.a);
    visit("B", arguments.b, problem.b);
  }
  if (problem.c && problem.grouped() != Grouped::list) visit("C", arguments.c, *problem.c);
  if (problem.bias) visit("bias", arguments.bias, *problem.bias);
  if (arguments.alpha.address() != nullptr) visit("alpha", arguments.alpha.address(), kScalar);
  if (arguments.beta.address() != nullptr) visit("beta", arguments.beta.address(), kScalar);
}

void check_pointer(std::string_view name, const void* pointer, const Matrix& matrix, Purpose purpose) {
  if (pointer == nullptr && purpose == Purpose::run) {
    refuse_gemm("{}'s pointer is null, but only an empty or unread operand's may be", name);
  }
  if (!aligned(pointer, static_cast<std::uintptr_t>(size_of(matrix.dtype)))) {
    refuse_gemm("{}'s pointer is {}, but it must be aligned to its {} elements' {} bytes", name, pointer,
                name_of(matrix.dtype), size_of(matrix.dtype));
  }
}

void check_pointers(const Call& call, Purpose purpose) {
  for_each_input(call, [&](std::string_view name, const void* pointer, const Matrix& matrix) {
    check_pointer(name, pointer, matrix, purpose);
  });
  check_pointer("D", call.arguments.d, call.problem.d, purpose);
}

std::string_view verb(Overlap found) {
  return found == Overlap::yes ? "overlaps" : "may overlap (the strides are too tangled to tell)";
}

void check_apart(std::string_view written_name, const Footprint& written, std::string_view name,
                 const Footprint& other) {
  const Overlap found = overlap(written, other);
  if (found == Overlap::no) return;
  refuse_gemm("{0} (at {1:#x}) {2} {3} (at {4:#x}), but {0} is written and must share no byte with it{5}", written_name,
              written.address, verb(found), name, other.address,
              written_name == "D" && name == "C" ? ", unless C is exactly D" : "");
}

void check_output_apart(const Call& call) {
  const Footprint d(call.arguments.d, call.problem.d);
  for_each_input(call, [&](std::string_view name, const void* pointer, const Matrix& matrix) {
    const bool in_place = name == "C" && pointer == call.arguments.d && matrix == call.problem.d;
    if (!in_place) check_apart("D", d, name, Footprint(pointer, matrix));
  });
}

}  // namespace

Call validate(const ConstView& a, const ConstView& b, const View& d, const Epilogue& epilogue, const Options& options,
              Purpose purpose, std::int64_t groups_in_d) {
  check_options(options);
  check_enum("activation", epilogue.activation);

  const ConstView output = d;
  Call call{.problem = {}, .arguments = {}, .device = d.device};
  Problem& problem = call.problem;
  problem.d = matrix_of("D", output, d.device);
  const Matrix written = problem.d;
  if (groups_in_d > 0) problem.d.batch = groups_in_d;
  problem.a = input_of("A", a, output, problem.batch());
  problem.b = input_of("B", b, output, problem.batch());
  problem.activation = epilogue.activation;
  problem.tf32 = options.allow_tf32 && a.dtype == DType::f32;
  check_shapes(problem, a, b, output);
  check_types(problem);
  problem.c = c_of(epilogue, problem, output);
  if (epilogue.bias) problem.bias = bias_of(*epilogue.bias, problem, output);

  call.arguments = {.a = a.data,
                    .b = b.data,
                    .c = problem.c ? epilogue.c->data : nullptr,
                    .bias = problem.bias ? epilogue.bias->data : nullptr,
                    .d = d.data,
                    .alpha = epilogue.alpha,
                    .beta = epilogue.beta};
  if (problem.d.empty()) return call;

  check_pointers(call, purpose);
  if (const Overlap found = self_overlap(written); found != Overlap::no) {
    refuse_gemm("D is {} with strides {} and {} itself, but each of its elements needs an address of its own",
                shape_of(output), strides_of(output), verb(found));
  }
  if (purpose == Purpose::run) {
    check_output_apart(call);
    if (options.workspace != nullptr) check_workspace(call, options.workspace, options.workspace_bytes);
  }
  return call;
}

Preferences preferences_of(const Options& options) {
  return {options.sm_limit, options.batch_invariant, options.kernel, options.schedule};
}

Matrix checked_matrix(std::string_view name, const ConstView& view, Device device, int least_rank) {
  return matrix_of(name, view, device, least_rank);
}

void check_group_memory(const Call& call, const Options& options, Purpose purpose) {
  const auto& [problem, arguments, device] = call;
  for_each_number(call, [&](std::string_view name, const void* pointer, const Matrix& matrix) {
    check_pointer(name, pointer, matrix, purpose);
  });
  if (arguments.report != nullptr) check_pointer("report", arguments.report, kReport, purpose);
  if (purpose != Purpose::run) return;

  const bool has_d = problem.grouped() != Grouped::list;
  if (has_d) check_output_apart(call);
  if (options.workspace != nullptr) check_workspace(call, options.workspace, options.workspace_bytes);
  if (arguments.report == nullptr) return;
  const Footprint report(arguments.report, kReport);
  if (has_d) check_apart("report", report, "D", Footprint(arguments.d, problem.d));
  for_each_input(call, [&](std::string_view name, const void* pointer, const Matrix& matrix) {
    check_apart("report", report, name, Footprint(pointer, matrix));
  });
}

void check_workspace(const Call& call, const void* workspace, std::size_t bytes) {
  if (!aligned(workspace, kVectorBytes)) {
    refuse_gemm("the workspace is at {}, but it must be aligned to {} bytes", workspace, kVectorBytes);
  }
  if (bytes > INT64_MAX) refuse_gemm("workspace_bytes is {}, but it must fit in 63 bits", bytes);
  const Footprint scratch = byte_range(workspace, static_cast<std::int64_t>(bytes));
  const auto check = [&](std::string_view name, const void* pointer, const Matrix& matrix) {
    check_apart("the workspace", scratch, name, Footprint(pointer, matrix));
  };
  if (call.problem.grouped() != Grouped::list) check("D", call.arguments.d, call.problem.d);
  if (call.arguments.report != nullptr) check("report", call.arguments.report, kReport);
  for_each_input(call, check);
}

}  // namespace raddle::detail
