#include "cli/input/moves.hpp"

#include "cli/input/data.hpp"
#include "cli/input/lists.hpp"
#include "cli/input/operation.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

constexpr int kAll = Block::kAll;
constexpr Block kBlocks[] = {{1, kScaleBlock}, {kScaleBlock, 1}, {kScaleBlock, kScaleBlock},
                             {1, kAll},        {kAll, 1},        {kAll, kAll}};

std::string text_of(Block block) {
  const auto side = [](int count) { return count == kAll ? "all" : std::to_string(count); };
  return fmt::format("{}x{}", side(block.rows), side(block.columns));
}

Block parse_block(std::string_view text) {
  if (text.empty()) return {};
  std::vector<std::string> known;
  for (const Block block : kBlocks) {
    if (known.emplace_back(text_of(block)) == lower_case(text)) return block;
  }
  throw UsageError("--block is {}, but must be one of {}", quoted_text(text), detail::joined(known, ", "));
}

Move parse_move(const ProblemFlags& flags) {
  Move move{.m = parse_integer("--m", flags.m, 0, 0),
            .n = parse_integer("--n", flags.n, 0, 0),
            .source = parse_tensor_or("--A", flags.a, {}),
            .data = parse_data(flags.dist, flags.seed)};
  check_size({.m = move.m, .n = move.n, .k = 1});
  move.target = move.source;
  if (operation_of(flags) == "transpose") return move;
  move.target = parse_tensor_or("--D", flags.d, {DType::e4m3, move.source.order});
  move.block = parse_block(flags.block);
  if (!is_float(move.source.type)) {
    throw UsageError("--A is {}, but quantize reads f16, bf16 or f32", quoted_text(flags.a));
  }
  if (!is_fp8(move.target.type)) throw UsageError("--D is {}, but quantize writes e4m3 or e5m2", quoted_text(flags.d));
  return move;
}

}  // namespace

bool is_move(const ProblemFlags& flags) {
  return operation_of(flags) == "transpose" || operation_of(flags) == "quantize";
}

std::vector<Move> parse_moves(const ProblemFlags& flags, const ChoiceFlags& choice) {
  refuse_flags_but(flags, choice, {"D", "block"});
  if (operation_of(flags) == "transpose") refuse_flags_but(flags, choice, {});
  Census census;
  Lists lists(flags, census);
  lists.add_numbers("--m", &ProblemFlags::m, kDefaultExtent);
  lists.add_numbers("--n", &ProblemFlags::n, kDefaultExtent);
  lists.add_words("--A", &ProblemFlags::a);
  lists.add_words("--D", &ProblemFlags::d);
  lists.add_words("--block", &ProblemFlags::block);
  return lists.parsed(parse_move, flags);
}

MoveViews unbound_views(const Move& move, Device device) {
  const View source = packed(move.source, {}, move.m, move.n, device);
  if (!move.block) return {source, packed(move.target, {}, move.n, move.m, device), packed({}, {}, 0, 0, device)};
  const auto blocks = [](i64 extent, int side) { return side == kAll ? 1 : ceil_div<i64>(extent, side); };
  // As a GEMM's: the scales of neighbouring lines are neighbours.
  const Tensor scales{DType::f32, move.block->rows == 1 ? Order::column : Order::row};
  return {source, packed(move.target, {}, move.m, move.n, device),
          packed(scales, {}, blocks(move.m, move.block->rows), blocks(move.n, move.block->columns), device)};
}

double byte_count(const Move& move) {
  const auto [source, target, scales] = unbound_views(move, Device::cpu());
  const auto bytes = [](const View& view) { return static_cast<double>(element_count(view) * size_of(view.dtype)); };
  return bytes(source) + bytes(target) + bytes(scales);
}

std::string block_text(const Move& move) { return move.block ? text_of(*move.block) : ""; }

}  // namespace raddle::detail::cli
