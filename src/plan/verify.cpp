#include "src/plan/verify.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <span>

#include "kernels/geometry.cuh"
#include "raddle/error.hpp"
#include "src/plan/assemble.hpp"
#include "src/plan/grouped.hpp"
#include "src/plan/names.hpp"
#include "src/plan/repack.hpp"
#include "src/plan/resources.hpp"

namespace raddle::detail {
namespace {

/// The bytes of an operand in the workspace, whose strides are never negative.
Region region_of(const Operand& operand) {
  const Matrix& matrix = operand.matrix;
  const std::int64_t last = (matrix.rows - 1) * matrix.row_stride + (matrix.columns - 1) * matrix.column_stride +
                            (matrix.batch - 1) * matrix.batch_stride;
  return {operand.offset, round_up<std::int64_t>((last + 1) * size_of(matrix.dtype), 16)};
}

bool overlap(Region a, Region b) {
  return a.bytes > 0 && b.bytes > 0 && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
}

class StepVerifier {
 public:
  StepVerifier(const StepList& list, std::size_t index)
      : list_(list), index_(index), step_(list.steps[index]), kernel_(step_.kernel) {}

  void run() const {
    check_launch();
    if (kernel_.family == Family::repack) return check_repack();
    if (kernel_.family == Family::table) return check_table();
    if (kernel_.family == Family::clear) return require(list_.problem.fp8.amax, "there is an amax to clear");
    check_epilogue();
    if (kernel_.family == Family::reduce) return check_reduce();
    const char* const rule = broken_rule(kernel_, *list_.gpu);
    require(rule == nullptr, rule);
    require(step_.a && step_.b, "a product has an A and a B");
    check_input(step_.a.value(), Side::a);
    check_input(step_.b.value(), Side::b);
    require(kernel_.fp8.promotes == list_.problem.fp8.promotes, "it accumulates as it was asked to");
    require(kernel_.gate == list_.problem.gate && kernel_.gathers == list_.problem.gathers,
            "it gathers and applies a gate as it was asked to");
    require(!kernel_.gathers || step_.b.value().buffer == Buffer::a, "gathered tokens are read in place");
    require(kernel_.grouped == list_.problem.grouped(), "it takes the kind of groups that the call has");
    if (kernel_.grouped != Grouped::none) return check_groups();
    check_schedule();
    check_scratch();
  }

 private:
  void require(bool holds, const char* rule) const {
    if (holds) return;
    throw Error(Error::Kind::failed, fmt::format("plan: step {} ({}) breaks its kernel's contract: {}", index_ + 1,
                                                 kernel_name(kernel_), rule));
  }

  [[nodiscard]] std::span<const Step> earlier_steps() const { return std::span(list_.steps).first(index_); }

  void check_launch() const {
    const Resources resources = resources_of(kernel_);
    const LaunchShape& launch = step_.launch;
    require(kernel_.arch == list_.gpu->arch, "it is built for the GPU's architecture");
    require(launch.threads == resources.threads && launch.shared_bytes >= resources.shared_bytes,
            "it is launched with the threads and shared memory that it is built for");
    require(launch.blocks > 0 && launch.cluster > 0 && launch.blocks % launch.cluster == 0,
            "the grid is a whole number of clusters");
    const int limit = list_.preferences.sm_limit;
    require(limit == 0 || limit >= list_.gpu->sms || launch.blocks <= limit, "the grid stays within sm_limit");
  }

  /// Inside the workspace, and clear of the copies that earlier steps made.
  void check_new_region(Region region) const {
    require(region.offset >= 0 && region.offset % 16 == 0 &&
                region.offset + region.bytes <= static_cast<std::int64_t>(list_.workspace_bytes),
            "its scratch is aligned and lies inside the workspace");
    for (std::size_t earlier = 0; earlier < index_; ++earlier) {
      const Operand& copy = list_.steps[earlier].d;
      require(copy.buffer != Buffer::workspace || !overlap(region, region_of(copy)), "its scratch is its own");
    }
  }

  void check_repack() const {
    require(step_.a.has_value() && step_.d.buffer == Buffer::workspace, "a repack copies an input into the workspace");
    const Matrix& source = step_.a.value().matrix;
    require(source.dtype == step_.d.matrix.dtype && size_of(source.dtype) == size_of(kernel_.input), "the types agree");
    const Matrix& lines = step_.d.matrix;
    const bool pads = kernel_.grouped != Grouped::none;
    const Matrix read = kernel_.swap_ab ? source.transposed() : source;
    require(read.rows == lines.rows && (pads ? list_.problem.padded_k() : read.columns) == lines.columns &&
                read.batch == lines.batch,
            "the copy has the source's shape");
    const auto made_table = [&](const Step& earlier) {
      return earlier.producer.family == Family::repack && earlier.table.offset == step_.table.offset;
    };
    require(!pads || std::ranges::any_of(earlier_steps(), made_table), "a repack that pads groups follows their table");
    require(kernel_.epilogue.d_aligned && rows_are_aligned(lines),
            "the copy's rows are contiguous and aligned to 16 bytes");
    require(repack_tiling(kernel_, source, lines).tiles <= std::numeric_limits<int>::max(), "its tiles fit an int");
    check_new_region(region_of(step_.d));
  }

  void check_input(const Operand& operand, Side side) const {
    const Matrix& matrix = operand.matrix;
    const Major major = side == Side::a ? kernel_.a_major : kernel_.b_major;
    require(matrix.dtype == (side == Side::a ? kernel_.input : kernel_.b_input()), "A and B have the kernel's type");
    require(matrix.rows == (side == Side::a ? step_.d.matrix.rows : step_.d.matrix.columns) &&
                matrix.columns == list_.problem.padded_k() && matrix.batch == step_.d.matrix.batch,
            "the shapes of A, B and D agree");
    require(major == Major::k || size_of(kernel_.input) == 2 || (kernel_.input == DType::f32 && !kernel_.tf32),
            "tf32, int8 and fp8 operands are K-major");
    if (matrix.empty()) return;
    const Matrix lines = major == Major::k ? matrix : matrix.transposed();
    require(rows_are_aligned(lines) && operand.offset % 16 == 0,
            "A and B are contiguous along the kernel's major, with lines aligned to 16 bytes");

    Operand origin = operand;
    bool padded = list_.problem.groups && list_.problem.groups->padded;
    if (operand.buffer == Buffer::workspace) {
      const Step& repack = writer_of(operand.offset, lines);
      origin = repack.a.value();
      if (repack.kernel.swap_ab == (major == Major::k)) origin.matrix = origin.matrix.transposed();
      origin.matrix.batch = matrix.batch;
      padded = padded != (repack.kernel.grouped != Grouped::none);
    }
    require(padded == kernel_.pads_groups(), "groups are padded once, if the kernel takes them to be");
    // Shapes alone would let a square matrix pass for its transpose.
    const Problem problem = fold_batch(list_.problem);
    const bool is_a = (side == Side::a) != kernel_.swap_ab;
    require(origin.buffer == (is_a ? Buffer::a : Buffer::b) && origin.offset == 0 &&
                origin.matrix == (is_a ? problem.a : problem.b.transposed()),
            "A and B are the caller's, read in the order in which they are stored");
  }

  [[nodiscard]] const Step& writer_of(std::int64_t offset, const Matrix& lines) const {
    const std::span<const Step> earlier = earlier_steps();
    const auto found = std::ranges::find_if(earlier, [&](const Step& step) {
      Matrix copy = step.d.matrix;
      if (copy.batch_stride == 0) copy.batch = lines.batch;
      return step.d.buffer == Buffer::workspace && step.d.offset == offset && copy == lines;
    });
    require(found != earlier.end(), "an operand in the workspace is read as an earlier step wrote it");
    return *found;
  }

  void check_extras() const {
    const Problem& problem = list_.problem;
    require(kernel_.epilogue.expression == problem.expression && step_.extras.size() == problem.extras.size(),
            "it applies the expression that was asked for");
    const bool swapped = (kernel_.multiplies() ? kernel_ : step_.producer).swap_ab;
    for (std::size_t index = 0; index < step_.extras.size(); ++index) {
      const std::optional<Matrix>& given = problem.extras[index];
      const Matrix& read = step_.extras[index];
      const ExtraConfig& config = kernel_.epilogue.extras[index];
      require(given ? read == (swapped ? given->transposed() : *given) &&
                          config == extra_config(read, kernel_.epilogue, problem.grouped())
                    : config.kind == ExtraConfig::Kind::number,
              "each extra is read as it is stored");
    }
  }

  void check_scales() const {
    const Fp8Problem& fp8 = list_.problem.fp8;
    require(kernel_.epilogue.amax == fp8.amax && (!fp8.amax || list_.steps.front().kernel.family == Family::clear),
            "it finds the amax if there is one, which was cleared first");
    const bool scaled = fp8.scaling != Scaling::none;
    require(kernel_.epilogue.scaling == fp8.scaling && step_.a_scales.has_value() == scaled &&
                step_.b_scales.has_value() == scaled,
            "it applies the scales that the call has");
    if (!scaled) return;
    const KernelConfig& product = kernel_.multiplies() ? kernel_ : step_.producer;
    const auto follows = [](const Operand& scales, int block, const ScaleMatrix& given, Buffer buffer) {
      return scales.buffer == buffer && ScaleMatrix{scales.matrix, block} == given;
    };
    const auto& [a, b] =
        product.swap_ab ? std::tie(step_.b_scales, step_.a_scales) : std::tie(step_.a_scales, step_.b_scales);
    const Fp8Config& blocks = product.fp8;
    require(follows(a.value(), product.swap_ab ? blocks.b_block : blocks.a_block, fp8.a, Buffer::a_scales) &&
                follows(b.value(), product.swap_ab ? blocks.a_block : blocks.b_block, fp8.b, Buffer::b_scales),
            "each operand has its own scales, with their strides and blocks");
  }

  void check_epilogue() const {
    const EpilogueConfig& epilogue = kernel_.epilogue;
    const Matrix& d = step_.d.matrix;
    const Problem& problem = list_.problem;
    require(step_.d.buffer == Buffer::d && d.dtype == epilogue.d_type, "it writes D, in the kernel's output type");
    require(d.rows * d.columns * d.batch == problem.m() * problem.n() * problem.batch(), "it writes all of D");
    require(!epilogue.d_aligned || rows_are_whole_words(epilogue.d_column_major ? d.transposed() : d),
            "a D that the kernel takes to be aligned is so, in the kernel's order");
    require(epilogue.activation == problem.activation, "it applies the activation that was asked for");
    require(epilogue.has_c == step_.c.has_value() && epilogue.has_c == problem.c.has_value(),
            "it reads C if there is one");
    if (step_.c) {
      const Matrix& c = step_.c->matrix;
      require(c.dtype == epilogue.c_type && c.rows == d.rows && c.columns == d.columns, "C has its type and D's shape");
      require(!epilogue.c_aligned || is_aligned_addend(c, epilogue, problem.grouped()),
              "a C that is read in words is aligned, in D's order");
    }
    check_scales();
    check_extras();
    const bool has_bias = epilogue.bias != Bias::none;
    require(has_bias == step_.bias.has_value() && has_bias == problem.bias.has_value(),
            "it adds a bias if there is one");
    if (step_.bias) {
      const bool per_row = epilogue.bias == Bias::per_row;
      const Matrix bias = per_row ? step_.bias->matrix.transposed() : step_.bias->matrix;
      require(bias.dtype == epilogue.bias_type && bias.rows == 1 &&
                  (bias.columns == 1 || bias.columns == (per_row ? d.rows : d.columns)),
              "the bias has its type, and runs the way that the kernel reads it");
    }
  }

  [[nodiscard]] std::int64_t column_tiles() const {
    const ColumnCut& cut = step_.schedule.columns;
    const std::int64_t columns = step_.d.matrix.columns;
    require(cut.extent == columns, "its tiles end where D does");
    if (!kernel_.flexible()) return ceil_div<std::int64_t>(columns, kernel_.tile_n);
    require(cut.widest() > 0 && cut.widest() <= kernel_.tile_n, "no tile is wider than the kernel's widest");
    return cut.width == 0 ? cut.wide : ceil_div<std::int64_t>(columns - std::int64_t{cut.wide} * cut.step, cut.width);
  }

  void check_schedule() const {
    const TileSchedule& tiles = step_.schedule;
    const Matrix& d = step_.d.matrix;
    const int members = kernel_.cluster_m * kernel_.cluster_n;
    const std::int64_t patches = ceil_div<std::int64_t>(d.rows, std::int64_t{kernel_.tile_m} * kernel_.cluster_m) *
                                 ceil_div<std::int64_t>(column_tiles(), kernel_.cluster_n);
    require(std::int64_t{tiles.whole_patches} + tiles.shared_patches == patches * d.batch, "the patches cover D");
    const std::int64_t steps = ceil_div<std::int64_t>(list_.problem.k(), kernel_.tile_k);
    require(tiles.steps == std::max<std::int64_t>(steps, kernel_.uses_wgmma() ? 1 : 0), "the steps cover K");
    require(step_.launch.blocks == tiles.workers * members, "the grid has a block for each member of each worker");
    require(tiles.shares <= std::int64_t{tiles.shared_patches} * tiles.steps, "no share is empty");
    require(tiles.shares == 0 || !list_.preferences.batch_invariant, "a batch-invariant product is not split");

    int slices = 1;
    if (tiles.reduction != Reduction::serial) {
      require(
          tiles.whole_patches == 0 && tiles.shares % tiles.shared_patches == 0 && tiles.shares > tiles.shared_patches,
          "a parallel or cluster reduction splits every patch alike");
    }
    if (tiles.reduction == Reduction::cluster) {
      slices = tiles.shares / tiles.shared_patches;
      require(reduces_in_cluster(kernel_), "the kernel can reduce in a cluster");
      require(tiles.workers == tiles.shares && partial_bytes(kernel_) <= kernel_.stages * stage_bytes(kernel_),
              "a block that reduces in a cluster has one piece of work, whose sums fit its stages");
    }
    require(step_.launch.cluster == members * slices, "a cluster holds the blocks that share memory");
    const bool reduced = index_ + 1 < list_.steps.size() && list_.steps[index_ + 1].kernel.family == Family::reduce;
    require(reduced == (tiles.reduction == Reduction::parallel), "a reduce step follows a parallel split");
  }

  void check_scratch() const {
    const TileSchedule& tiles = step_.schedule;
    const std::int64_t members = std::int64_t{kernel_.cluster_m} * kernel_.cluster_n;
    const std::int64_t counters = tiles.reduction == Reduction::serial ? tiles.shared_patches * members : 0;
    require(step_.counters.bytes >= counters * reduction_teams(kernel_) * 8 &&
                step_.partials.bytes >= tiles.slot_count() * members * partial_bytes(kernel_),
            "there is room for its counters and partial sums");
    require(!overlap(step_.counters, step_.partials), "its scratch is its own");
    check_new_region(step_.counters);
    check_new_region(step_.partials);
  }

  void check_table() const {
    const std::optional<Grouping>& groups = list_.problem.groups;
    require(groups && step_.table.bytes >= table_layout(*groups).bytes, "there is room for the table of groups");
    require(step_.launch.blocks == 1, "one block makes the table");
    check_new_region(step_.table);
  }

  void check_groups() const {
    require(index_ > 0, "a grouped product follows its table");
    const Step& before = list_.steps[index_ - 1];
    require(before.kernel.family == Family::table && before.producer == kernel_ &&
                before.table.offset == step_.table.offset && before.d.matrix == step_.d.matrix,
            "it reads the table as the step before wrote it");
    require(step_.launch.cluster == kernel_.cluster_m * kernel_.cluster_n,
            "a cluster holds the blocks that share memory");
    if (kernel_.grouped == Grouped::rows) {
      require(kernel_.swap_ab && kernel_.b_major == Major::k &&
                  (kernel_.epilogue.d_column_major || !kernel_.epilogue.d_aligned),
              "a group of rows starts on a line of its own");
    } else if (kernel_.grouped == Grouped::depth && !kernel_.pads_groups()) {
      require(kernel_.a_major == Major::mn && kernel_.b_major == Major::mn, "a part of K starts on a line of its own");
    }
  }

  void check_reduce() const {
    require(index_ > 0, "a reduce step follows a parallel split");
    const Step& before = list_.steps[index_ - 1];
    require(step_.producer == before.kernel && kernel_ == reduce_kernel(before.kernel) &&
                step_.schedule.shares == before.schedule.shares && step_.partials.offset == before.partials.offset,
            "it reads the partial sums as the step before wrote them");
  }

  const StepList& list_;
  std::size_t index_;
  const Step& step_;
  const KernelConfig& kernel_;
};

}  // namespace

void verify(const StepList& list) {
  for (std::size_t index = 0; index < list.steps.size(); ++index) StepVerifier(list, index).run();
}

}  // namespace raddle::detail
