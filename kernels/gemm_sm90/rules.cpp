// Which configs of the Hopper GEMM can be built.
#include "kernels/gemm_sm90/host.hpp"

namespace raddle::detail {
namespace {

const char* broken_tma_rule(const KernelConfig& config, Side side) {
  const TileShape shape = operand_shape(config, side);
  if (shape.width() < 32) return "WGMMA reads lines of at least 32 bytes";
  if (shape.lines % (8 * multicast_count(config, side)) != 0) return "each block multicasts whole groups of 8 lines";
  if (shape.lines / multicast_count(config, side) > 256) return "a TMA box has at most 256 lines";
  if (shape.bytes() % 1024 != 0) return "tiles start on multiples of 1024 bytes";
  return nullptr;
}

const char* broken_grouped_rule(const KernelConfig& config) {
  const int cluster_ctas = config.cluster_size();
  if (size_of(config.b_input) != 2 && !is_fp8(config.input))
    return "grouped WGMMA kernels take f16, bf16, fp8 and split f32";
  if (config.whole_tiles) return "a grouped kernel never splits K, so its name does not say so";
  if (config.pads_groups() && config.tile_k != kScaleBlock) return "a padded group is a whole number of steps of 128";
  if (config.dynamic_n() != config.tokens_along_n()) return "a grouped tile has a dynamic N if its tokens run along N";
  if (config.tokens_along_m() && !can_have_tokens_along_m(config)) {
    return "tokens run along M only for 1x128 by 128x128 scales, into an aligned row-major D with at most a bias";
  }
  if (config.tokens_along_m() && (config.family != Family::cooperative || config.cluster_m > 1)) {
    return "tokens along M are divided among cooperative consumers, and shared by a cluster";
  }
  if (config.grouped == Grouped::pointer_array) {
    const bool copyable = kWarpgroupSize % (operand_shape(config, Side::a).length / 8) == 0 &&
                          kWarpgroupSize % (operand_shape(config, Side::b).length / 8) == 0;
    const bool fits =
        config.family == Family::cooperative && config.warps_m == 8 && cluster_ctas == 1 && config.stages > 2;
    return fits && copyable ? nullptr : "a list takes two cooperative consumers, 3 stages, and lines of 2^n elements";
  }
  if (cluster_ctas > 2 || config.stages + 4 > kQueueSlots) return "the queue of jobs serves 2 blocks and 12 stages";
  if (config.dynamic_n() && (config.cluster_n > 1 || config.tile_n % token_box_lines(config) != 0)) {
    return "a cluster shares its tokens, which come in boxes of 32";
  }
  return nullptr;
}

const char* broken_gate_rule(const KernelConfig& config, const StoreConfig& store) {
  if (store.subtiles_per_stage < 2) return "a gate stages two subtiles at once";
  if (config.cluster_size() > 2) return "a gate's weights come in as few as two boxes, so at most 2 blocks share them";
  if (config.has_block_scales()) {
    const bool fits = config.epilogue.quantizes_gate() && config.epilogue.gate.role == GateConfig::Role::forward &&
                      config.row_blocks() == 1 && config.tile_n == 2 * kScaleBlock;
    return fits ? nullptr : "under a gate with block scales, each consumer has 64 tokens and one block of features";
  }
  if (config.epilogue.quantizes_gate()) return "under a gate without block scales, tokens run along N";
  const bool fits = config.row_blocks() == 2 && store.subtile_columns() % 32 == 0;
  return fits ? nullptr : "under a gate, each consumer has 128 rows, and stages 32 columns or more";
}

const char* broken_gather_rule(const KernelConfig& config) {
  if (config.swap_ab == (config.grouped == Grouped::k_grouped) || config.has_block_scales()) {
    return "gathered tokens have no scales, and are the columns of B, or under groups of K the lines of A";
  }
  const bool fits = multicast_count(config, config.token_side()) == 1 && config.tile_k * size_of(config.input) == 128 &&
                    config.stages >= 3;
  return fits ? nullptr : "gathered tokens are not multicast, and come in 3 stages or more of 128 bytes of K";
}

const char* broken_decoding_rule(const KernelConfig& config) {
  if (!config.swap_ab || config.cluster_n > 1) return "packed weights are A, and are not multicast";
  if (size_of(config.input) != 2 || config.b_major != Major::k) return "packed weights take K-major tokens of 16 bits";
  return config.tile_k % kUnitColumns == 0 ? nullptr : "packed weights come in units of 64 columns";
}

const char* broken_splitting_rule(const KernelConfig& config) {
  if (config.tile_k != 32) return "f32 is split and promoted 32 of K at a time";
  if (config.family != Family::cooperative || config.row_blocks() != 1 || config.stages < 3) {
    return "each cooperative consumer splits 64 rows, a stage ahead, in 3 stages or more";
  }
  return nullptr;
}

}  // namespace

bool can_have_tokens_along_m(const KernelConfig& config) {
  const EpilogueConfig& epilogue = config.epilogue;
  return config.a_block == 1 && config.b_block == kScaleBlock && epilogue.d_aligned && !epilogue.d_column_major &&
         !epilogue.has_c && !epilogue.amax && epilogue.expression == 0 &&
         epilogue.gate.role != GateConfig::Role::gradient && !config.gathers;
}

const char* broken_hopper_rule(const KernelConfig& config, const Gpu& gpu) {
  if (gpu.arch != 90) return "TMA and WGMMA need sm_90";
  if (config.multiplies_in_f64() && (config.grouped != Grouped::none || config.dynamic_n() || config.epilogue.gated() ||
                                     config.epilogue.exponentiates() || config.tile_k % 16 != 0)) {
    return "sums in f64 take a dense GEMM with a plain epilogue, a fixed width, and multiples of 16 of K";
  }
  if (config.unaligned) return "TMA reads only lines that are aligned to 16 bytes";
  if (config.widens()) return "only the multistage kernel keeps int8 sums over a K of 131072 or more from wrapping";
  const int most_warps = config.family == Family::pingpong ? 4 : 12;
  if (config.warps_n != 1 || config.warps_m % 4 != 0 || config.warps_m > most_warps) {
    return "a tile has one warpgroup under ping-pong, and otherwise up to three, along M";
  }
  if (config.promotes && config.tile_k % config.promotion_k() != 0) return "sums are promoted after each 128 of K";
  if (config.tile_m % (16 * config.warps_m) != 0) return "each warpgroup takes a multiple of 64 rows";
  if (config.tile_n > 256 || config.tile_n % (config.input == DType::i8 && config.tile_n > 32 ? 16 : 8) != 0) {
    return "WGMMA's width is a multiple of 8 up to 256 (of 16, for int8 past 32)";
  }
  if (const char* rule = config.grouped == Grouped::none ? nullptr : broken_grouped_rule(config)) return rule;
  if (const char* rule = config.decodes() ? broken_decoding_rule(config) : nullptr) return rule;
  if (const char* rule = config.splits_f32() ? broken_splitting_rule(config) : nullptr) return rule;
  if (config.dynamic_n()) {
    if (config.b_major != Major::k || (config.epilogue.d_aligned && !config.epilogue.d_column_major)) {
      return "a dynamic-N tile's columns are lines in memory, of B and of D";
    }
    if (config.least_n < 8 || config.least_n > config.tile_n - 8 ||
        (config.least_n | config.tile_n) % config.width_step() != 0) {
      return "a dynamic-N tile's widths are multiples of 8 (of 16 for int8, or if they span 64 or more)";
    }
  }
  const int cluster_ctas = config.cluster_size();
  if (cluster_ctas > kMaxClusterSize || gpu.clusters.at(static_cast<std::size_t>(cluster_ctas)) == 0) {
    return "the cluster does not fit the GPU";
  }
  for (const Side side : {Side::a, Side::b}) {
    if (const char* rule = broken_tma_rule(config, side)) return rule;
  }
  const HopperConfig parts = hopper_config(config);
  const StoreConfig& store = parts.store;
  // ptxas also wants room for a WGMMA's operands in the registers that a block is launched with.
  const bool launchable = config.consumers() < 3 || config.tile_n <= 200;
  if (config.accumulator_registers() > parts.mainloop.registers || !launchable) {
    return "the sums do not fit the registers";
  }
  if (config.promotes && parts.mainloop.promoted_chunk(config.tile_n) < std::min(config.tile_n, 64)) {
    return "the sums leave no registers for the ones that are to be promoted";
  }
  if (config.splits_f32() && parts.mainloop.promoted_chunk(config.tile_n) < config.tile_n) {
    return "the sums of split f32 are promoted all at once";
  }
  if (config.promotes && config.dynamic_n() && config.tile_n > (config.consumers() == 3 ? 128 : 192)) {
    return "under promotion, a dynamic-N tile is at most 192 wide, or 128 for three consumers: ptxas spills wider sums";
  }
  if (store.subtile().line_bytes() < 16) return "D is stored in lines of at least 16 bytes";
  if (const char* rule = config.epilogue.gated() ? broken_gate_rule(config, store) : nullptr) return rule;
  if (config.epilogue.exponentiates() && (config.swap_ab || config.dynamic_n() || config.promotes)) {
    return "exponentials take 16-bit operands, with the tokens along M";
  }
  if (const char* rule = config.gathers ? broken_gather_rule(config) : nullptr) return rule;
  if (store.subtiles_per_stage == 0) return "the stages leave no shared memory for the output";
  return nullptr;
}

}  // namespace raddle::detail
