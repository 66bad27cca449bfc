// From the caller's views to the normal form. Nothing is allocated or formatted unless a rule is broken.
#pragma once

#include "kernels/gemm/expressions.hpp"
#include "kernels/gemm/launch.hpp"
#include "src/backend/run.hpp"
#include "src/core/checks.hpp"
#include "src/ops/gemm/problem/problem.hpp"
#include "src/ops/groups/groups.hpp"

namespace raddle::detail {

inline constexpr auto kUnsupported = Error::Kind::unsupported_type;

/// Its arguments are numbered by Buffer.
using Call = ValidCall<Problem>;

/// Throws unless a scalar on the device has the problem's type.
Arguments::Argument argument_of(Name name, const Scalar& scalar, const Problem& problem);

/// Throws Error with the argument, its value and the rule. With `groups`, a D of rank 2 counts as a batch with a
/// matrix for each group, each of which is all of it.
Call validate(const ConstView& a, const ConstView& b, const View& d, const Epilogue& epilogue, const Options& options,
              const Grouping* groups = nullptr);

/// Groups that divide D's columns come back as the transposed call, in which they divide its rows.
Call validate_groups(const ConstView& a, const ConstView& b, const View& d, const Groups& groups,
                     const Epilogue& epilogue, const Options& options);

Call validate_list(const GemmList& list, const Options& options);

/// Checks the arguments that only fp8 operands take, and adds them to a call whose operands are set. `groups` may be
/// null.
void add_fp8(Call& call, const Epilogue& epilogue, const Options& options, const Grouping* groups);

/// Checks the expression, and adds it to a call whose operands are set.
void add_expression(Call& call, const Expression& expression);

/// Refuses what C++ would take to mean something else than it seems to, or be very slow to compile. What is plainly no
/// expression is left to the compiler, which says where.
void check_expression_text(const ExpressionText& expression);

/// D' = B' A', for a problem with no gate, gather, second product or packed weight.
Problem transposed_problem(Problem problem);

}  // namespace raddle::detail
