
#include <fmt/format.h>

#include <algorithm>

#include "kernels/gemm/names.hpp"
#include "kernels/gemm_sm90/config.cuh"
#include "kernels/packed/host.hpp"
#include "raddle/error.hpp"
#include "src/ops/gemm/planner/planner.hpp"

namespace raddle::detail {
namespace {

class Verifier {
 public:
  Verifier(const Assembly& assembly, const GemmLaunch& gemm) : assembly_(assembly), gemm_(gemm), kernel_(gemm.kernel) {}

  void run() const {
    const Problem& problem = assembly_.problem;
    for (const Repack& repack : gemm_.repacks) check_repack(repack);

    check_epilogue();
    const char* const rule = broken_rule(kernel_, gemm_, *assembly_.gpu);
    require(rule == nullptr, rule);
    check_input(gemm_.a, Side::a);
    check_input(gemm_.b, Side::b);
    require(kernel_.promotes == (problem.fp8.promotes || kernel_.splits_f32()), "it accumulates as it was asked to");
    require(kernel_.epilogue.gate == problem.gate && kernel_.gathers == problem.gathers &&
                kernel_.epilogue.exponentials == problem.exponentials,
            "it gathers, applies a gate and stores exponentials as it was asked to");
    require(!is_two_matrices(kernel_, problem.gate, kernel_.epilogue.feature_side()) ||
                repack_of(kernel_.swap_ab ? gemm_.a : gemm_.b) == nullptr,
            "a gate's two matrices are read in place");
    require(!kernel_.gathers || repack_of(kernel_.swap_ab ? gemm_.b : gemm_.a) == nullptr,
            "gathered tokens are read in place");
    check_packing();
    check_full_precision();
    require(kernel_.grouped == problem.grouped(), "it takes the kind of groups that the call has");
    if (kernel_.grouped != Grouped::none) return check_groups();
    check_schedule();
    check_scratch();
  }

 private:
  void require(bool holds, const char* rule) const {
    if (holds) return;
    throw Error(Error::Kind::failed, fmt::format("plan: {} breaks its contract: {}", kernel_name(kernel_), rule));
  }

  void check_repack(const Repack& repack) const {
    const RepackConfig& config = repack.config;
    const Matrix& source = repack.source.matrix;
    const Matrix& lines = repack.target;

    require(
        size_of(source.dtype) == size_of(config.type) &&
            (config.splits ? source.dtype == DType::f32 && lines.dtype == DType::bf16 : source.dtype == lines.dtype),
        "the types agree");
    const Matrix read = config.transposes ? source.transposed() : source;
    const std::int64_t columns = config.pads_groups ? assembly_.problem.padded_k() : read.columns;
    require(read.rows == lines.rows && columns == lines.columns &&
                read.batch * (config.splits ? kSplitParts : 1) == lines.batch,
            "the copy has the source's shape");

    require(config.whole_words && rows_are_aligned(lines), "the copy's rows are contiguous and aligned to 16 bytes");
  }

  void check_input(const PlacedMatrix& operand, Side side) const {
    const Matrix& matrix = operand.matrix;
    const std::int64_t batch = gemm_.d.matrix.batch;
    const int parts = kernel_.parts(side);
    const Major major = side == Side::a ? kernel_.a_major : kernel_.b_major;
    require(matrix.dtype == (side == Side::a ? kernel_.input : kernel_.b_input), "A and B have the kernel's type");
    require(matrix.rows == (side == Side::a ? gemm_.d.matrix.rows : gemm_.d.matrix.columns) &&
                matrix.columns == assembly_.problem.padded_k() &&
                (matrix.batch == batch * parts || (parts > 1 && matrix.batch == parts)),
            "the shapes of A, B and D agree");
    require(major == Major::k || size_of(kernel_.input) == 2 || kernel_.is_full_precision(),
            "tf32, int8 and fp8 operands are K-major");
    if (matrix.empty()) return;
    const Matrix lines = major == Major::k ? matrix : matrix.transposed();
    const InputNeeds needs{.major = major, .aligned = !kernel_.unaligned};
    require(needs.met_by(lines), "A and B are contiguous along the kernel's major, with lines aligned to 16 bytes");

    PlacedMatrix origin = operand;
    bool padded = assembly_.problem.groups && assembly_.problem.groups->padded;
    if (const Repack* repack = repack_of(operand)) {
      Matrix copy = repack->target;
      origin = repack->config.transposes == (major == Major::k) ? repack->source.transposed() : repack->source;
      origin.matrix.batch = batch;
      if (!repack->config.splits) copy.batch = batch;
      require(copy == lines, "a copy is read as it was written");
      padded = padded != repack->config.pads_groups;
    }
    require(padded == kernel_.pads_groups(), "groups are padded once, if the kernel takes them to be");
    // Shapes alone would let a square matrix pass for its transpose.
    const Problem problem = fold_batch(assembly_.problem);
    const bool is_a = (side == Side::a) != kernel_.swap_ab;
    require(origin.place.slot == (is_a ? Buffer::a : Buffer::b) &&
                origin.matrix == (is_a ? problem.a : problem.b.transposed()),
            "A and B are the caller's, read in the order in which they are stored");
  }

  [[nodiscard]] const Repack* repack_of(const PlacedMatrix& operand) const {
    const auto found =
        std::ranges::find(gemm_.repacks, operand.place, [](const Repack& repack) { return repack.source.place; });
    return found == gemm_.repacks.end() ? nullptr : &*found;
  }

  void check_packing() const {
    const std::optional<PackedLayout>& layout = assembly_.problem.packed;
    require(kernel_.decodes() == layout.has_value() && gemm_.packed == layout, "it decodes weights that are packed");
    if (!layout) return;
    const Matrix& a = gemm_.a.matrix;
    const int matrices = is_two_matrices(kernel_, kernel_.epilogue.gate, Side::a) ? 2 : 1;
    require(kernel_.packing == packing_of(*layout) && repack_of(gemm_.a) == nullptr,
            "packed weights are read in place, with their own coding");
    require(
        a.batch == layout->matrices && a.rows == matrices * layout->rows && a.columns == layout->columns && !a.empty(),
        "packed weights have A's shape, and are not empty");
    require(!kernel_.epilogue.gate.pairs_halves() || a.rows / 2 % kPanelRows == 0,
            "the halves of a gate's packed weights are whole panels");
  }

  void check_full_precision() const {
    require(!assembly_.preferences.batch_invariant || !(kernel_.splits_f32() || kernel_.bypasses_shared_memory()),
            "batch-invariant f32 and f64 are summed in one order");
    if (!kernel_.splits_f32()) return;
    const Problem problem = fold_batch(assembly_.problem);
    const PlacedMatrix a{{Buffer::a}, problem.a};
    const PlacedMatrix b{{Buffer::b}, problem.b.transposed()};
    const auto same = [](const PlacedMatrix& x, const PlacedMatrix& y) {
      return x.place == y.place && x.matrix == y.matrix;
    };
    require(same(gemm_.unsplit_a, kernel_.swap_ab ? b : a) && same(gemm_.unsplit_b, kernel_.swap_ab ? a : b),
            "sums that are not finite are recomputed from the caller's A and B");
  }

  void check_extras() const {
    const Problem& problem = assembly_.problem;
    require(kernel_.epilogue.expression == problem.expression && gemm_.extras.size() == problem.extras.size(),
            "it applies the expression that was asked for");
    for (std::size_t index = 0; index < gemm_.extras.size(); ++index) {
      const std::optional<Matrix>& given = problem.extras[index];
      const std::optional<Matrix>& read = gemm_.extras[index];
      const ExtraConfig& config = kernel_.epilogue.extras[index];
      require(given ? read == (kernel_.swap_ab ? given->transposed() : *given) &&
                          config == extra_config(read.value(), kernel_.epilogue, problem.grouped())
                    : config.kind == ExtraConfig::Kind::number,
              "each extra is read as it is stored");
    }
  }

  void check_scales() const {
    const Fp8Problem& fp8 = assembly_.problem.fp8;
    require(kernel_.epilogue.amax == fp8.amax, "it finds the amax if there is one");
    require(kernel_.epilogue.scaling == fp8.scaling, "it applies the scales that the call has");
    for (const auto& [scales, block] :
         {std::pair{gemm_.a_scales, kernel_.a_block}, {gemm_.b_scales, kernel_.b_block}}) {
      require(ScaleMatrix{scales.matrix, block} == (scales.place.slot == Buffer::a_scales ? fp8.a : fp8.b),
              "each operand has its own scales, with their strides and blocks");
    }
    require((gemm_.a_scales.place.slot == Buffer::a_scales) != kernel_.swap_ab &&
                gemm_.a_scales.place != gemm_.b_scales.place,
            "the scales are in the operands' order");
  }

  void check_epilogue() const {
    const EpilogueConfig& epilogue = kernel_.epilogue;
    const Matrix& d = gemm_.d.matrix;
    const Problem& problem = assembly_.problem;
    require(gemm_.d.place.slot == Buffer::d && d.dtype == epilogue.d_type, "it writes D, in the kernel's output type");
    require(d.rows * d.columns * d.batch == problem.m() * problem.n() * problem.batch(), "it writes all of D");
    const Matrix lines = epilogue.d_column_major ? d.transposed() : d;
    require(!epilogue.d_aligned || (epilogue.exponentiates() ? rows_are_aligned(lines) : rows_are_whole_words(lines)),
            "a D that the kernel takes to be aligned is so, in the kernel's order");
    require(epilogue.activation == problem.activation, "it applies the activation that was asked for");
    require(epilogue.has_c == gemm_.c.has_value() && epilogue.has_c == problem.c.has_value(),
            "it reads C if there is one");
    if (gemm_.c) {
      const Matrix& c = *gemm_.c;
      require(c.dtype == epilogue.c_type && c.rows == d.rows && c.columns == d.columns, "C has its type and D's shape");
      require(!epilogue.c_aligned || is_aligned_residual(c, epilogue, problem.grouped()),
              "a C that is read in words is aligned, in D's order");
    }
    check_scales();
    check_extras();
    const bool has_bias = epilogue.bias != Bias::none;
    require(has_bias == gemm_.bias.has_value() && has_bias == problem.bias.has_value(),
            "it adds a bias if there is one");
    if (gemm_.bias) {
      const bool per_row = epilogue.bias == Bias::per_row;
      const Matrix bias = per_row ? gemm_.bias->transposed() : *gemm_.bias;
      require(bias.dtype == epilogue.bias_type && bias.rows == 1 &&
                  (bias.columns == 1 || bias.columns == (per_row ? d.rows : d.columns)),
              "the bias has its type, and runs the way that the kernel reads it");
    }
  }

  [[nodiscard]] std::int64_t column_tiles() const {
    const ColumnCut& cut = gemm_.schedule.columns;
    const std::int64_t columns = gemm_.d.matrix.columns;
    require(cut.extent == columns, "its tiles end where D does");
    if (!kernel_.dynamic_n()) return ceil_div<std::int64_t>(columns, kernel_.tile_n);
    require(cut.widest() > 0 && cut.widest() <= kernel_.tile_n, "no tile is wider than the kernel's widest");
    return cut.width == 0 ? cut.wide
                          : ceil_div<std::int64_t>(columns - std::int64_t{cut.wide} * cut.increment, cut.width);
  }

  void check_schedule() const {
    const TileSchedule& tiles = gemm_.schedule;
    const Matrix& d = gemm_.d.matrix;
    const int cluster_ctas = kernel_.cluster_size();
    const std::int64_t cluster_tiles =
        ceil_div<std::int64_t>(d.rows, std::int64_t{kernel_.tile_m} * kernel_.cluster_m) *
        ceil_div<std::int64_t>(column_tiles(), kernel_.cluster_n);
    require(std::int64_t{tiles.whole_tiles} + tiles.shared_tiles == cluster_tiles * d.batch, "the patches cover D");
    const std::int64_t k_blocks = ceil_div<std::int64_t>(assembly_.problem.k(), kernel_.tile_k);
    require(tiles.k_blocks == std::max<std::int64_t>(k_blocks, kernel_.uses_wgmma() ? 1 : 0), "the steps cover K");
    require(gemm_.launch.blocks == tiles.clusters * cluster_ctas,
            "the grid has a block for each member of each worker");
    require(tiles.shares <= std::int64_t{tiles.shared_tiles} * tiles.k_blocks, "no share is empty");
    require(tiles.shares == 0 || !assembly_.preferences.batch_invariant, "a batch-invariant product is not split");

    require(suits_epilogue(tiles, kernel_), "its epilogue gets whole sums");

    int slices = 1;
    if (tiles.reduction != Reduction::serial) {
      require(tiles.whole_tiles == 0 && tiles.shares % tiles.shared_tiles == 0 && tiles.shares > tiles.shared_tiles,
              "a parallel or cluster reduction splits every patch alike");
    }
    if (tiles.reduction == Reduction::cluster) {
      slices = tiles.shares / tiles.shared_tiles;
      require(reduces_in_cluster(kernel_), "the kernel can reduce in a cluster");
      require(tiles.clusters == tiles.shares && partial_bytes(kernel_) <= kernel_.stages * stage_bytes(kernel_),
              "a block that reduces in a cluster has one piece of work, whose sums fit its stages");
    }
    require(gemm_.launch.cluster == cluster_ctas * slices, "a cluster holds the blocks that share memory");
  }

  void check_scratch() const {
    const TileSchedule& tiles = gemm_.schedule;
    const std::int64_t cluster_ctas = kernel_.cluster_size();
    const std::int64_t counters = tiles.reduction == Reduction::serial ? tiles.shared_tiles * cluster_ctas : 0;
    require(gemm_.counter_bytes >= counters * reduction_teams(kernel_) * 8 &&
                gemm_.partial_bytes >= tiles.slot_count() * cluster_ctas * partial_bytes(kernel_),
            "there is room for its counters and partial sums");
  }

  void check_groups() const {
    require(gemm_.launch.cluster == kernel_.cluster_size(), "a cluster holds the blocks that share memory");
    if (kernel_.grouped == Grouped::m_grouped) {
      require((kernel_.swap_ab ? kernel_.b_major : kernel_.a_major) == Major::k &&
                  (kernel_.epilogue.d_column_major == kernel_.swap_ab || !kernel_.epilogue.d_aligned),
              "a group of rows starts on a line of its own");
    } else if (kernel_.grouped == Grouped::k_grouped && !kernel_.pads_groups()) {
      require(kernel_.a_major == Major::mn && kernel_.b_major == Major::mn, "a part of K starts on a line of its own");
    }
  }

  const Assembly& assembly_;
  const GemmLaunch& gemm_;
  const KernelConfig& kernel_;
};

}  // namespace

void verify(const Assembly& assembly) {
  if (assembly.gemm) Verifier(assembly, *assembly.gemm).run();
}

}  // namespace raddle::detail
