#include "src/ops/gemm/planner/tuning.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstdio>
#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>

#include "kernels/gemm/names.hpp"
#include "raddle/error.hpp"
#include "src/core/small_file.hpp"
#include "src/jit/shared_library.hpp"
#include "src/ops/gemm/planner/normalise.hpp"
#include "src/ops/gemm/planner/planner.hpp"
#include "src/ops/gemm/problem/validate.hpp"

namespace raddle::detail {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;
constexpr const char* kFormat = "raddle-tuning";
constexpr int kMaxDepth = 64;
// Both are about twice what real entries reach within the limit on a file's size.
constexpr std::size_t kMaxEntries = 100'000;
constexpr int kMaxContainers = 1'000'000;
constexpr std::size_t kMaxKernelName = 256;

/// Null if `object` is no object or lacks the field.
const Json& field(const Json& object, const char* name) {
  static const Json kAbsent;
  const auto found = object.find(name);
  return found == object.end() ? kAbsent : *found;
}

Json to_json(const Matrix& matrix) {
  return {{"type", std::string(name_of(matrix.dtype))},
          {"shape", {matrix.batch, matrix.rows, matrix.columns}},
          {"strides", {matrix.batch_stride, matrix.row_stride, matrix.column_stride}},
          {"aligned", matrix.base_aligned}};
}

/// Whether a key says all that the problem asks of a kernel. A list has no sizes that the host knows.
bool can_be_tuned(const Problem& problem) {
  return problem.expression == 0 && !problem.is_fused() && !problem.gathers && !problem.has_second_product &&
         problem.grouped() != Grouped::pointer_array;
}

/// How fp8 operands are stored must not change the choice, and neither must whether their groups are padded yet.
Problem without_fp8_storage(Problem problem) {
  if (!is_fp8(problem.a.dtype)) return problem;
  problem.a.columns = problem.b.rows = problem.padded_k();
  return with_plain_storage(problem, false);
}

const char* form_of(const Grouping& groups) {
  if (groups.form == Grouped::k_grouped) return "depth";
  return groups.counting == Counting::masked ? "masked" : "rows";
}

/// The part of an entry that says where it applies.
Json to_json(const Problem& given, const Gpu& gpu) {
  const Problem problem = without_fp8_storage(given);
  Json entry = {{"gpu", {{"name", gpu.name}, {"arch", gpu.arch}, {"sms", gpu.sms}}},
                {"problem",
                 {{"a", to_json(problem.a)},
                  {"b", to_json(problem.b)},
                  {"d", to_json(problem.d)},
                  {"activation", std::string(name_of(problem.activation))},
                  {"tf32", problem.tf32}}}};
  if (problem.c) entry["problem"]["c"] = to_json(*problem.c);
  if (problem.bias) entry["problem"]["bias"] = to_json(*problem.bias);
  if (const std::optional<PackedLayout>& layout = problem.packed) {
    // B's type also keeps a release that knows no packed weights from taking the entry for a plain GEMM's.
    entry["problem"]["b"]["type"] = std::string(name_of(layout->format));
    entry["problem"]["packed"] = {{"group", {layout->group_rows, layout->group_size}},
                                  {"scales", std::string(name_of(layout->scale_type))},
                                  {"zeros", layout->has_zeros}};
  }
  if (const std::optional<Grouping>& groups = problem.groups) {
    // Likewise, D's type keeps a release that tunes no groups from taking the entry for a batch's.
    entry["problem"]["d"]["type"] = fmt::format("grouped {}", name_of(problem.d.dtype));
    entry["problem"]["groups"] = {{"form", form_of(*groups)}, {"count", groups->count}};
  }
  if (const Fp8Problem& fp8 = problem.fp8; is_fp8(problem.a.dtype) || fp8.scaling != Scaling::none) {
    entry["problem"]["fp8"] = {{"scaling", std::string(name_of(fp8.scaling))},
                               {"blocks", {fp8.a.block, fp8.b.block}},
                               {"promotes", fp8.promotes},
                               {"amax", fp8.amax}};
  }
  return entry;
}

Json to_json(const Winner& winner) {
  Json entry = to_json(winner.problem, *winner.gpu);
  entry["kernel"] = winner.kernel;
  entry["schedule"] = {{"split", std::string(name_of(winner.schedule.split))},
                       {"slices", winner.schedule.slices},
                       {"raster", std::string(name_of(winner.schedule.raster))},
                       {"raster_group", winner.schedule.raster_group}};
  entry["microseconds"] = std::round(winner.microseconds * 1000) / 1000;
  return entry;
}

/// Made of the fields that this version knows, so that others change nothing.
std::string key_of(const Json& entry) {
  std::string key;
  const auto add = [&key](const Json& object, std::initializer_list<const char*> names) {
    for (const char* name : names) key += field(object, name).dump() + ' ';
  };
  const Json& problem = field(entry, "problem");
  add(field(entry, "gpu"), {"name", "arch", "sms"});
  add(problem, {"activation", "tf32"});
  add(field(problem, "fp8"), {"scaling", "blocks", "promotes", "amax"});
  add(field(problem, "packed"), {"group", "scales", "zeros"});
  add(field(problem, "groups"), {"form", "count"});
  for (const char* matrix : {"a", "b", "c", "bias", "d"}) {
    add(field(problem, matrix), {"type", "shape", "strides", "aligned"});
  }
  return key;
}

template <class Enum>
std::optional<Enum> enum_of(const Json& value) {
  return value.is_string() ? parse_name<Enum>(value.get_ref<const std::string&>()) : std::nullopt;
}

std::optional<int> count_of(const Json& value) {
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > std::numeric_limits<int>::max()) return std::nullopt;
  return value.get<int>();
}

/// With no kernel if this version cannot make sense of the entry.
Preferences forced_by(const Json& entry) {
  const Json& kernel = field(entry, "kernel");
  const Json& schedule = field(entry, "schedule");
  const auto split = enum_of<Split>(field(schedule, "split"));
  const auto slices = count_of(field(schedule, "slices"));
  const auto raster = enum_of<Raster>(field(schedule, "raster"));
  const auto group = count_of(field(schedule, "raster_group"));
  if (!kernel.is_string() || !split || !slices || !raster || !group) return {};
  if (kernel.get_ref<const std::string&>().size() > kMaxKernelName) return {};
  return {.kernel = kernel.get<std::string>(), .schedule = {*split, *slices, *raster, *group}};
}

/// One of these stays as it is when the number of tokens changes. An extent that the entry lacks counts as 0.
std::array<std::pair<std::int64_t, std::int64_t>, 3> pairs_of_extents(const Json& entry) {
  const auto extent = [&entry](const char* matrix, std::size_t axis) {
    const Json& shape = field(field(field(entry, "problem"), matrix), "shape");
    const bool has_it = shape.is_array() && axis < shape.size() && shape[axis].is_number_integer();
    return has_it ? shape[axis].get<std::int64_t>() : 0;
  };
  const std::int64_t m = extent("a", 1);
  const std::int64_t n = extent("b", 2);
  const std::int64_t k = extent("a", 2);
  return {std::minmax(n, k), std::minmax(m, k), std::minmax(m, n)};
}

/// Found before parsing: copying and printing JSON recurse, and each object or list costs time and memory.
std::optional<std::string> excess_in(const std::string& text) {
  int depth = 0;
  int containers = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '\\') ++at;
    if (letter == '"') in_string = !in_string;
    if (!in_string && (letter == ']' || letter == '}')) --depth;
    if (in_string || (letter != '[' && letter != '{')) continue;
    if (++depth > kMaxDepth) return fmt::format("it nests more than {} deep", kMaxDepth);
    if (++containers > kMaxContainers) return fmt::format("it has more than {} objects and lists", kMaxContainers);
  }
  return std::nullopt;
}

Json parse_document(const std::string& path, const std::string& text) {
  const auto refusal = [&path](const std::string& reason) {
    return Error(Error::Kind::invalid_argument, fmt::format("the tuning file {} {}", path, reason));
  };
  if (text.empty()) return {{"format", kFormat}, {"version", kVersion}, {"entries", Json::array()}};
  if (const auto fault = excess_in(text)) throw refusal("is damaged: " + *fault);
  Json document;
  try {
    document = Json::parse(text);
  } catch (const Json::exception& error) {
    throw refusal(fmt::format("is damaged: {:.200}", error.what()));
  }
  if (field(document, "format") != kFormat) throw refusal(fmt::format(R"(lacks "format": "{}")", kFormat));
  const int version = count_of(field(document, "version")).value_or(0);
  if (version == 0) throw refusal(R"(is damaged: "version" must be a positive whole number)");
  if (version > kVersion) {
    throw refusal(fmt::format("has version {}, but this raddle reads up to version {}", version, kVersion));
  }
  if (!field(document, "entries").is_array()) throw refusal(R"(is damaged: "entries" must be a list)");
  if (field(document, "entries").size() > kMaxEntries)
    throw refusal(fmt::format("has more than {} entries", kMaxEntries));
  return document;
}

/// One entry a line, which suits diff and grep.
std::string print_document(const Json& document) {
  std::string text = "{\n";
  for (const auto& item : document.items()) {
    if (item.key() != "entries") text += fmt::format("  {}: {},\n", Json(item.key()).dump(), item.value().dump());
  }
  text += R"(  "entries": [)";
  const char* separator = "\n    ";
  for (const Json& entry : field(document, "entries")) text += std::exchange(separator, ",\n    ") + entry.dump();
  return text + "\n  ]\n}\n";
}

/// Nothing unless the very kernel that is named can run the problem with that schedule.
std::optional<Assembly> assemble_exactly(const Problem& problem, const Gpu& gpu, const Preferences& forced) {
  try {
    // The name acts as a pattern, which another kernel may match.
    Assembly tuned = assemble(problem, gpu, forced);
    if (tuned.choice && kernel_name(tuned.choice->kernel) == forced.kernel) return tuned;
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::no_kernel && error.kind() != Error::Kind::invalid_argument) throw;
  }
  return std::nullopt;
}

const Tuning& tuning_of_process() {
  // Never destroyed, since other threads may still plan while the process exits.
  static const Tuning& tuning = *new Tuning(environment(kTuningFileVariable), [](const std::string& message) {
    std::fputs(fmt::format("raddle: warning: {}\n", message).c_str(), stderr);
  });
  return tuning;
}

}  // namespace

std::string tuning_key(const Problem& problem, const Gpu& gpu) { return key_of(to_json(problem, gpu)); }

void save_winners(const std::string& path, std::span<const Winner> winners) {
  edit_small_file(path, [&](const std::string& text) {
    Json document = parse_document(path, text);
    if (winners.empty() && !text.empty()) return text;
    Json& entries = document["entries"];
    std::unordered_map<std::string, std::size_t> places;
    for (std::size_t place = 0; place < entries.size(); ++place) places[key_of(entries[place])] = place;
    for (const Winner& winner : winners) {
      const Json entry = to_json(winner);
      const std::size_t place = places.emplace(key_of(entry), entries.size()).first->second;
      // Another run, or another row of this one, may have saved a better entry since this winner's race began.
      Json& old = entries[place];
      const Json& old_time = field(old, "microseconds");
      const bool is_faster = old_time.is_number() && old_time.get<double>() < winner.microseconds;
      if (!is_faster || forced_by(old) == winner.beaten) old.merge_patch(entry);
    }
    return print_document(document);
  });
}

bool is_tuning_file(const std::string& path) {
  std::ifstream file(path);
  std::string text(kMaxFileBytes, '\0');
  text.resize(static_cast<std::size_t>(file.read(text.data(), std::ssize(text)).gcount()));
  const std::size_t start = text.find_first_not_of("\xef\xbb\xbf \t\r\n");
  return start != std::string::npos && text[start] == '{' && text.find(Json(kFormat).dump()) != std::string::npos;
}

Tuning::Tuning(std::string path, Warn warn) : path_(std::move(path)), warn_(std::move(warn)) {
  if (path_.empty()) return;
  try {
    const Json document = parse_document(path_, read_small_file(path_));
    for (const Json& entry : field(document, "entries")) {
      const Preferences& forced = entries_[key_of(entry)] = forced_by(entry);
      if (forced.kernel.empty()) continue;
      for (const auto& widths : pairs_of_extents(entry)) kernels_[widths].insert(forced.kernel);
    }
  } catch (const Error& error) {
    warn_(fmt::format("{}; planning without a tuning file", error.what()));
  }
}

Preferences Tuning::entry(const Problem& problem, const Gpu& gpu) const {
  const auto found = entries_.find(tuning_key(problem, gpu));
  return found == entries_.end() ? Preferences{} : found->second;
}

Assembly Tuning::assembly_for(const Problem& problem, const Gpu& gpu, const Preferences& preferences) const {
  if (entries_.empty() || preferences != Preferences{} || !can_be_tuned(problem)) {
    return assemble(problem, gpu, preferences);
  }
  if (std::optional<Assembly> saved = saved_assembly(problem, gpu)) return std::move(*saved);
  if (problem.grouped() == Grouped::k_grouped) {
    // A weight gradient may be asked for as its transpose, which is the same launch with the operands swapped.
    if (const std::optional<Assembly> saved = saved_assembly(transposed_problem(problem), gpu)) {
      Candidate choice = saved->choice.value();
      choice.kernel.swap_ab = !choice.kernel.swap_ab;
      if (auto swapped =
              assemble_exactly(problem, gpu, {.kernel = kernel_name(choice.kernel), .schedule = choice.schedule})) {
        return std::move(*swapped);
      }
    }
  }
  return assemble(problem, gpu, preferences);
}

std::vector<const Kernel*> Tuning::kernels_for(const Problem& problem, const Gpu& gpu,
                                               const Preferences& preferences) const {
  std::vector<const Kernel*> kernels;
  if (kernels_.empty() || preferences != Preferences{} || !can_be_tuned(problem)) return kernels;
  std::set<std::string> names;
  for (const auto& widths : pairs_of_extents(to_json(problem, gpu))) {
    if (const auto found = kernels_.find(widths); found != kernels_.end()) {
      names.insert(found->second.begin(), found->second.end());
    }
  }
  for (const std::string& name : names) {
    try {
      std::ranges::copy(kernels_for_any_m(problem, gpu, {.kernel = name}), std::back_inserter(kernels));
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::no_kernel) throw;  // which says that the entry has other types or orders
    }
  }
  return kernels;
}

std::optional<Assembly> Tuning::saved_assembly(const Problem& problem, const Gpu& gpu) const {
  const auto found = entries_.find(tuning_key(problem, gpu));
  if (found == entries_.end()) return std::nullopt;
  const Preferences& forced = found->second;
  if (std::optional<Assembly> tuned = assemble_exactly(problem, gpu, forced)) return tuned;
  if (!warned_.exchange(true)) {
    warn_(
        fmt::format("the tuning file {} has a kernel ({:.200}) or schedule for {}x{}x{} that this raddle lacks; the "
                    "planner chooses for all such entries until `raddle tune` is run again",
                    path_, Json(forced.kernel).dump(), problem.m(), problem.n(), problem.k()));
  }
  return std::nullopt;
}

Assembly assemble_tuned(const Problem& problem, const Gpu& gpu, const Preferences& preferences) {
  if (preferences != Preferences{} || !can_be_tuned(problem)) return assemble(problem, gpu, preferences);
  return tuning_of_process().assembly_for(problem, gpu, preferences);
}

std::vector<const Kernel*> tuned_kernels(const Problem& problem, const Gpu& gpu, const Preferences& preferences) {
  return tuning_of_process().kernels_for(problem, gpu, preferences);
}

}  // namespace raddle::detail
