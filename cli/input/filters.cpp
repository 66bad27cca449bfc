#include "cli/input/filters.hpp"

#include "cli/input/flags.hpp"
#include "cli/text/text.hpp"

namespace raddle::detail::cli {
namespace {

constexpr FilterColumn kColumns[] = {{"op_class", FilterColumn::Kind::word},
                                     {"accum", FilterColumn::Kind::word},
                                     {"cta_m"},
                                     {"cta_n"},
                                     {"cta_k"},
                                     {"cluster_m"},
                                     {"cluster_n"},
                                     {"cluster_m_fallback"},
                                     {"cluster_n_fallback"},
                                     {"cluster_k_fallback"},
                                     {"stages"},
                                     {"warps_m"},
                                     {"warps_n"},
                                     {"warps_k"},
                                     {"inst_m"},
                                     {"inst_n"},
                                     {"inst_k"},
                                     {"min_cc"},
                                     {"max_cc"},
                                     {"swap_ab", FilterColumn::Kind::boolean},
                                     {"consumer_warpgroups"},
                                     {"producer_warps"},
                                     {"threads"},
                                     {"smem_bytes"},
                                     {"cluster_k"},
                                     {"use_pdl", FilterColumn::Kind::boolean},
                                     {"scheduler", FilterColumn::Kind::word}};

std::set<std::string> parse_values(const FilterColumn& column, std::string_view text) {
  const std::string flag = fmt::format("--{}", column.name);
  std::set<std::string> values;
  if (column.kind == FilterColumn::Kind::number) {
    for (const std::int64_t number : parse_extents(flag, text, 0)) values.insert(std::to_string(number));
    return values;
  }
  for (const std::string& word : parse_patterns(flag, text)) {
    values.insert(column.kind == FilterColumn::Kind::word ? lower_case(word)
                                                          : fmt::format("{}", parse_boolean(flag, word, false)));
  }
  return values;
}

}  // namespace

std::span<const FilterColumn> filter_columns() { return kColumns; }

std::vector<Filter> parse_filters(const FilterFlags& flags) {
  std::vector<Filter> filters;
  for (const FilterColumn& column : kColumns) {
    const auto given = flags.find(column.name);
    if (given == flags.end() || given->second.empty()) continue;
    filters.push_back({column.name, given->second, parse_values(column, given->second)});
  }
  return filters;
}

}  // namespace raddle::detail::cli
