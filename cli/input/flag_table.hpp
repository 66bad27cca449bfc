// Every flag of the program. The command line, --help, sweeps and test lists all follow this table.
#pragma once

#include <string_view>

namespace raddle::detail::cli {

/// Where a flag may be given, as bits.
enum Offered : unsigned {
  kProfile = 1,
  kBench = 2,
  kTune = 4,
  kExplain = 8,
  kKernels = 16,
  kWarm = 32,
  kLayout = 64,
  kTestlist = 128,  // as a column

  kProfiling = kProfile | kTestlist,
  kSweeping = kProfiling | kExplain | kKernels | kWarm,
  kChoosing = kProfiling | kBench | kExplain | kWarm,
  kSuites = kBench | kTune | kWarm,
  kPlanning = kProfile | kExplain | kKernels | kSuites,
};

enum Role : unsigned char {
  kSetting,  // of the command; the others belong to a problem, whose operation must take them
  kSingle,
  kWords,    // a list, which sweeps
  kNumbers,  // likewise, with ranges and draws
  kFilter,   // keeps the kernels that have one of its values in the column of its name
  kFixed,    // cutlass_profiler's, and changes nothing: `value` lists what is true of raddle, and `help` says why
};

struct Flag {
  std::string_view name;
  std::string_view value;  // its kind, for --help; a switch has none
  unsigned offered = 0;
  Role role = kSetting;
  std::string_view help{};
  std::string_view alias{};  // cutlass_profiler's other name for it
};

constexpr Flag filter(std::string_view name, std::string_view alias = {}, std::string_view value = "LIST") {
  return {name, value, kProfiling, kFilter, "", alias};
}

constexpr Flag fixed(std::string_view name, std::string_view values, std::string_view why,
                     std::string_view alias = {}) {
  return {name, values, kProfiling, kFixed, why, alias};
}

/// In a sweep, an earlier flag changes faster. A name stands twice where commands mean different things by it.
inline constexpr Flag kFlags[] = {
    {"suite", "FILE", kSuites, kSetting, "A CSV file: class, name, m, n, k, a, b; or class, name, n, k, group_sizes"},
    {"--class", "PATTERNS", kSuites, kSetting, "Only rows whose class matches"},
    {"--name", "PATTERNS", kSuites, kSetting, "Only rows whose name matches"},
    {"--dtype", "TYPE", kSuites, kSetting, "Of a suite's A and B: f16, bf16, tf32, f32, f64, e4m3, e5m2 or s8 (bf16)"},
    {"expression", "TEXT", kLayout, kSetting, "Such as 'composition((4,3):(3,1), 6:2)'"},

    {"--operation", "NAME", kChoosing, kSingle,
     "gemm, grouped_gemm, transpose, quantize, or a layer: linear, moe_experts, gated_mlp or linear_cross_entropy, "
     "with _backward for training (gemm)"},
    {"--operation", "NAME", kKernels, kSingle, "gemm or grouped_gemm (gemm)"},
    {"--gemm_kind", "NAME", kProfiling, kSingle, "universal or grouped, as --operation implies"},
    {"--m", "LIST", kSweeping, kNumbers, "Rows of A and D: numbers, first:last[:step], rand:min:max:count (1024)",
     "--problem-size::m"},
    {"--n", "LIST", kSweeping, kNumbers, "Columns of B and D (1024)", "--problem-size::n"},
    {"--k", "LIST", kSweeping, kNumbers, "Columns of A and rows of B (1024)", "--problem-size::k"},
    {"--num_groups", "LIST", kSweeping, kNumbers, "Groups, each of --m, --n and --k (1); or experts"},
    {"--top_k", "LIST", kProfile | kExplain | kWarm, kNumbers, "For moe_experts: the experts of each token"},
    {"--problem-sizes", "SIZES", kSweeping, kSingle, "Each group's own sizes: [MxNxK][MxNxK]"},
    {"--problem-sizes-file", "FILE", kSweeping, kSingle, "Likewise, one MxNxK a line"},
    {"--A", "TYPE[:ORDER]", kSweeping, kWords, "f16, bf16, tf32, f32, f64, e4m3, e5m2 or s8; row or column (bf16:row)"},
    {"--B", "TYPE[:ORDER]", kSweeping, kWords, "(A's type, column), or packed: int4, int8, fp8, mxfp4, nvfp4 or nf4"},
    {"--C", "TYPE[:ORDER]", kSweeping, kWords, "Read if beta is not 0 (like D)"},
    {"--D", "TYPE[:ORDER]", kSweeping, kWords,
     "f16, bf16, f32, f64, e4m3, e5m2 or s32 (like C; else by A's type, row)"},
    {"--alpha", "NUMBER", kSweeping, kWords, "Scales A B (1)", "--epilogue::alpha"},
    {"--beta", "NUMBER", kSweeping, kWords, "Scales C (0)", "--epilogue::beta"},
    {"--bias", "TYPE[:ORDER]", kSweeping, kWords, "Adds a row (1xN) or a column (Mx1) (none)"},
    {"--activation", "NAME", kSweeping, kWords, "none, relu, gelu or silu (none)"},
    {"--recipe", "NAME", kSweeping | kSuites, kWords, "fp8 scales: none, tensor, row, block or block_1d (tensor)"},
    {"--fast_accum", "", kSweeping | kSuites, kWords, "Leave whole fp8 sums to the tensor cores"},
    {"--output_scale", "NUMBER", kSweeping, kWords, "Scales an fp8 D (1)"},
    {"--amax", "", kSweeping, kWords, "Have an fp8 GEMM find its largest magnitude"},
    {"--group_size", "LIST", kSweeping, kNumbers, "How much of a packed weight's K shares a scale (by its format)"},
    {"--zero_points", "", kSweeping, kWords, "Give int4 or int8 weights zero points"},
    {"--block", "SHAPE", kChoosing, kWords, "For quantize: 1x128, 128x1, 128x128, 1xall, allx1 or allxall (1x128)"},
    {"--split_k_mode", "NAME", kChoosing | kTune, kWords, "none, serial, parallel, cluster, stream_k or hybrid"},
    {"--split_k_slices", "N", kChoosing | kTune, kNumbers, "Blocks that share a tile (automatic)"},
    {"--batch_count", "LIST", kSweeping, kNumbers, "Matrices in a batch (1)"},
    {"--raster_order", "NAME", kChoosing | kTune, kWords, "along_m or along_n (automatic)"},
    {"--swizzle_size", "N", kChoosing | kTune, kNumbers, "Width of a raster group (automatic)"},
    {"--sm_limit", "N", kChoosing, kSingle, "Occupy at most this many SMs (all)", "--sm-count"},
    {"--batch_invariant", "", kChoosing, kSingle, "Keep a row's bits independent of M"},
    {"--dist", "KIND[,KEY:VALUE]", kProfiling, kSingle,
     "uniform, gaussian, sequential or identity; by default, standard normal"},
    {"--seed", "N", kProfiling, kSingle, "Of the random data (0)"},
    {"--kernels", "PATTERNS", kPlanning | kTestlist, kSingle,
     "Only kernels that match one of these; * matches anything", "--operation_names"},
    {"--kernels-file", "FILE", kProfile, kSingle, "Like --kernels, one pattern a line"},
    {"--testlist-file", "FILE", kProfile, kSingle, "A CSV file: a kernel, then a column for each flag"},
    {"--ignore-kernels", "PATTERNS", kProfile, kSingle, "Leave out the kernels that match"},

    {"--device", "NAME", kPlanning, kSetting, "auto, cuda, cuda:N, sim or cpu (auto)"},
    {"--devices", "N", kProfile, kSetting, "The same as --device=cuda:N"},
    {"--arch", "NAME", kPlanning, kSetting, "sm_80, sm_86, sm_89 or sm_90: the GPU to plan for, or to simulate",
     "--compute-capability"},
    {"--device-info", "", kProfile, kSetting, "Describe every GPU, or the --device, and run nothing"},
    {"--mode", "NAME", kProfile, kSetting,
     "profile; trace makes one unchecked call; dry_run plans and compiles; enumerate plans (profile)"},
    {"--warmup-iterations", "N", kProfile, kSetting, "Untimed calls (10 on a GPU, else 0)"},
    {"--profiling-iterations", "N", kProfile, kSetting, "Timed calls (100; 3 on cpu; 1 on sim)"},
    {"--profiling-duration", "MS", kProfile, kSetting, "How long to time, in place of a number of calls (10)"},
    {"--min-iterations", "N", kProfile, kSetting, "The fewest calls in that time (10 on a GPU, else 1)"},
    {"--verification-enabled", "", kProfile, kSetting, "=false skips the check of the result"},
    {"--profiling-enabled", "", kProfile, kSetting, "=false makes one plain call and times nothing"},
    {"--print-kernel-before-running", "", kProfile | kTune, kSetting, "Helps to find one that hangs"},
    {"--verbose", "", kProfile, kSetting, "=false prints no rows"},
    {"--candidates", "N", kTune, kSetting, "How many of the planner's best to try; 0 is all (32; 3 on sim)"},
    {"--window-ms", "NUMBER", kBench, kSetting, "How long each side runs in its turn (2)"},
    {"--window-ms", "NUMBER", kTune, kSetting, "How long a candidate runs in its turn in the first pass (0.5)"},
    {"--back-to-back", "", kBench | kTune, kSetting, "Put no foreign kernel before each timed call"},
    {"--all", "", kKernels, kSetting, "For every input type and storage order"},
    {"--check", "", kKernels, kSetting, "Build them, and fail on spills or serialised WGMMA"},

    {"--output", "FILE", kProfile, kSetting, "data.csv writes data.gemm.csv, or the like for another operation"},
    {"--output", "FILE", kBench, kSetting, "Write the results to this CSV file"},
    {"--output", "FILE", kTune, kSetting, "The tuning file (RADDLE_TUNING_FILE, else raddle-tuning.json)"},
    {"--append", "", kProfile, kSetting, "Add the rows to that file"},
    {"--tags", "KEY:VALUE,...", kProfile, kSetting, "Columns of your own, before the others"},
    {"--junit-output", "FILE", kProfile, kSetting, "data writes data.gemm.junit.xml"},
    {"--report", "FILE", kBench, kSetting, "Write an HTML page with the speed-ups and a roofline"},
    {"--log", "FILE", kTune, kSetting, "Write every candidate's estimate and times to this CSV file"},
    {"--svg", "FILE", kExplain, kSetting, "Draw the tiles by wave, and their K splits"},
    {"--svg", "FILE", kLayout, kSetting, "Draw the layout or swizzle, with its bank conflicts"},
    {"--element-bytes", "N", kLayout, kSetting, "What an offset counts: 1, 2, 4, 8 or 16 (2)"},

    filter("--op_class", "--opcode-class", "NAMES"),
    filter("--accum", "--accumulator-type", "NAMES"),
    filter("--cta_m", "--threadblock-shape::m"),
    filter("--cta_n", "--threadblock-shape::n"),
    filter("--cta_k", "--threadblock-shape::k"),
    filter("--cluster_m", "--cluster-shape::m"),
    filter("--cluster_n", "--cluster-shape::n"),
    filter("--cluster_m_fallback", "--cluster-shape-fallback::m"),
    filter("--cluster_n_fallback", "--cluster-shape-fallback::n"),
    filter("--cluster_k_fallback", "--cluster-shape-fallback::k"),
    filter("--stages", "--threadblock-stages"),
    filter("--warps_m", "--warp-count::m"),
    filter("--warps_n", "--warp-count::n"),
    filter("--warps_k", "--warp-count::k"),
    filter("--inst_m", "--instruction-shape::m"),
    filter("--inst_n", "--instruction-shape::n"),
    filter("--inst_k", "--instruction-shape::k"),
    filter("--min_cc", "--minimum-compute-capability"),
    filter("--max_cc", "--maximum-compute-capability"),
    filter("--swap_ab", "", "BOOLEANS"),
    filter("--consumer_warpgroups"),
    filter("--producer_warps"),
    filter("--threads"),
    filter("--smem_bytes"),
    filter("--cluster_k", "--cluster-shape::k"),
    filter("--use_pdl", "--use-pdl", ""),
    filter("--scheduler", "", "NAMES"),

    fixed("--runtime_input_datatype_a", "invalid", "--A and --B give the types", "--runtime-input-datatype::a"),
    fixed("--runtime_input_datatype_b", "invalid", "--A and --B give the types", "--runtime-input-datatype::b"),
    fixed("--enable_sm90_mixed_dtype_shuffle_test", "false", "no kernel shuffles its operands"),
    fixed("--scale_vec_size_m", "", "there is no blockwise_gemm operation"),
    fixed("--scale_vec_size_n", "", "there is no blockwise_gemm operation"),
    fixed("--scale_vec_size_k", "", "there is no blockwise_gemm operation"),
    fixed("--providers", "cutlass raddle", "only raddle's kernels are profiled; `raddle bench` adds cuBLASLt's"),
    fixed("--library-algo-mode", "", "`raddle bench` compares with the fastest of cuBLASLt's picks"),
    fixed("--library-algos", "", "`raddle bench` compares with the fastest of cuBLASLt's picks"),
    fixed("--error-on-no-match", "true", "a run in which nothing matches always exits with 2"),
    fixed("--error-if-nothing-is-profiled", "true", "a run in which nothing matches always exits with 2"),
    fixed("--verification-required", "true false", "every result is checked unless --verification-enabled=false"),
    fixed("--verification-providers", "device host", "results are checked against raddle's own f64 reference"),
    fixed("--epsilon", "", "the tolerance follows from K, the types and the data"),
    fixed("--nonzero-floor", "", "the tolerance follows from K, the types and the data"),
    fixed("--save-workspace", "never", "operands are not saved; the same --dist and --seed make them again"),
    fixed("--initialization-enabled", "true", "operands are always filled"),
    fixed("--initialization-provider", "device", "operands are filled where they run, except under --mode=trace"),
    fixed("--workspace-count", "0", "calls rotate through enough operands to fill the L2 five times"),
    fixed("--llc-capacity", "", "the L2's size comes from the GPU"),
    fixed("--use-cuda-graphs", "true", "timed calls on a GPU are always replayed from graphs"),
    fixed("--sleep-duration", "0", "the GPU is not left idle between kernels"),
    fixed("--enable-kernel-performance-search", "false", "`raddle tune` searches for the best kernel"),
    fixed("--enable-best-kernel-for-fixed-shape", "false", "`raddle tune` searches for the best kernel"),
    fixed("--report-not-run", "true", "skipped rows are always written, with their reason"),
    fixed("--sort-results-flops-per-byte", "false", "rows are written as they finish"),
    fixed("--sort-results-flops-per-sec", "false", "rows are written as they finish"),
};

}  // namespace raddle::detail::cli
