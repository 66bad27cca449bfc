#include "src/ops/groups/groups.hpp"

#include <algorithm>

#include "src/core/checks.hpp"
#include "src/core/convert.hpp"

namespace raddle::detail {

Matrix checked_integers(Name name, const ConstView& view, Device device, int rank, Name other) {
  if (view.rank != rank) refuse("{} has rank {}, but it must have rank {}", name, view.rank, rank);
  const Matrix matrix = checked_matrix(name, view, device, 1, other);
  if (view.dtype != DType::i32 && view.dtype != DType::i64) {
    refuse<Error::Kind::unsupported_type>("{} is {}, but it must be i32 or i64", name, name_of(view.dtype));
  }
  Matrix result = rank == 1 ? matrix.transposed() : matrix;
  result.base_aligned = true;  // it makes no other plan
  return result;
}

int checked_count(std::int64_t groups) {
  if (groups > kMaxGroups) refuse("there are {} groups, but the limit is {}", groups, kMaxGroups);
  return static_cast<int>(groups);
}

Grouping validate_numbers(const Groups& groups, Device device, Name other) {
  if (groups.kind > Groups::Kind::borders) {
    refuse("groups.kind is {}, but it must be sizes, ends or borders", static_cast<int>(groups.kind));
  }
  Grouping result{.counting = static_cast<Counting>(groups.kind),
                  .numbers = checked_integers("groups.numbers", groups.numbers, device, 1, other),
                  .reports = groups.report != nullptr,
                  .padded = groups.padded.value_or(false)};
  const bool bordered = groups.kind == Groups::Kind::borders;
  if (bordered && result.numbers.rows == 0) refuse("groups.numbers is empty, but G groups have G + 1 borders");
  result.count = checked_count(result.numbers.rows - (bordered ? 1 : 0));
  return result;
}

std::int64_t integer_at(const void* data, const Matrix& matrix, std::int64_t row, std::int64_t column) {
  const std::byte* const address = static_cast<const std::byte*>(data) + matrix.byte_offset(0, row, column);
  return matrix.dtype == DType::i64 ? read_as<std::int64_t>(address) : read_as<std::int32_t>(address);
}

Ranges ranges_of(const Grouping& groups, const void* numbers, std::int64_t extent) {
  const bool counts = groups.counting == Counting::sizes || groups.counting == Counting::masked;
  Ranges result;
  std::int64_t end = 0;
  std::int64_t padded = 0;
  for (int index = 0; index < groups.numbers.rows; ++index) {
    const std::int64_t number = integer_at(numbers, groups.numbers, index);
    const std::int64_t begin = groups.counting == Counting::masked ? 0 : end;
    end = counts ? begin + std::clamp<std::int64_t>(number, 0, extent - begin) : std::clamp(number, begin, extent);
    const bool overflows = groups.padded && end > begin && padded + end - begin > extent;
    const bool is_head = groups.counting == Counting::borders && index == 0;
    if (result.report == 0 && (number != (counts ? end - begin : end) || (overflows && !is_head)))
      result.report = index + 1;
    if (is_head) {
      result.head = end;
      continue;
    }
    result.groups.push_back(groups.padded
                                ? Range{std::min(padded, extent), std::min(padded + end - begin, extent), padded}
                                : Range{begin, end, padded});
    padded += round_up<std::int64_t>(end - begin, kScaleBlock);
  }
  return result;
}

}  // namespace raddle::detail
