#include "cli/pictures/pictures.hpp"

namespace raddle::detail::cli {
namespace {

constexpr std::int64_t kMostPieces = 32768;
constexpr int kColours = 8;
constexpr double kPageMargin = 16;
constexpr double kLeft = 72;
constexpr double kPageWidth = 880;

double real(std::int64_t number) { return static_cast<double>(number); }

/// Three eighths of a turn apart, so that each wave stands out from the one before.
std::string wave_colour(int wave) { return pale_colour(real(wave * 3 % kColours) / kColours); }

struct Piece {
  Work work;
  int cluster = 0;
  int wave = 0;
  std::int64_t start = 0;  // the k-blocks that come before it on its SMs
};

/// Only a split in a cluster may have more clusters than run at once.
int resident_clusters(const GemmLaunch& gemm, const Gpu& gpu) {
  const TileSchedule& tiles = gemm.schedule;
  if (tiles.reduction != Reduction::cluster) return tiles.clusters;
  const int clusters = gpu.clusters.at(static_cast<std::size_t>(gemm.launch.cluster));
  return std::min(tiles.clusters, clusters * resident_blocks(gemm.kernel, gpu) * tiles.slices);
}

class WavePicture {
 public:
  WavePicture(const GemmLaunch& gemm, const Gpu& gpu)
      : kernel_(gemm.kernel),
        tiles_(gemm.schedule),
        d_(gemm.d.matrix),
        cluster_ctas_(kernel_.cluster_size()),
        sms_(gpu.sms),
        lanes_(resident_clusters(gemm, gpu)) {
    const std::int64_t count = (std::int64_t{tiles_.whole_tiles} + tiles_.shared_tiles + tiles_.shares) * cluster_ctas_;
    if (count > kMostPieces) {
      throw UsageError("--svg draws at most {} tiles and pieces of tiles, but this plan has {}", kMostPieces, count);
    }
    std::vector<Piece> next(static_cast<std::size_t>(lanes_));
    for (int cluster = 0; cluster < tiles_.clusters; ++cluster) {
      Piece& piece = next[static_cast<std::size_t>(cluster % lanes_)];
      piece.cluster = cluster;
      for (Scheduler scheduler(tiles_, cluster); scheduler.next(piece.work);) {
        pieces_.push_back(piece);
        waves_ = std::max(waves_, ++piece.wave);
        longest_ = std::max(longest_, piece.start += std::max(piece.work.k_blocks(), 1));
      }
    }
  }

  Xml draw(std::string_view title, std::string_view subtitle) {
    svg_.text({kPageMargin, 22}, title, {Anchor::start, 16, kInk, true});
    svg_.text({kPageMargin, 44}, subtitle, {Anchor::start, 12, kFaintInk});
    draw_legend(72);
    const double bottom = draw_clusters(draw_tiles(110) + 36);
    return svg_.finish(kLeft + kPageWidth + 2 * kPageMargin, bottom + kPageMargin, title);
  }

 private:
  [[nodiscard]] bool is_split(const Piece& piece) const { return piece.work.k_blocks() < tiles_.k_blocks; }

  [[nodiscard]] std::string describe(const Piece& piece) const {
    return fmt::format("wave {}, worker {}, {} steps of {} from step {}", piece.wave + 1, piece.cluster,
                       piece.work.k_blocks(), tiles_.k_blocks, piece.work.begin);
  }

  void heading(double y, std::string_view text, std::string_view note) {
    svg_.text({kPageMargin, y}, text, {Anchor::start, 13, kInk, true});
    svg_.text({kPageMargin, y + 18}, note, {Anchor::start, 12, kFaintInk});
  }

  void draw_legend(double y) {
    const int shown = std::min(waves_, kColours);
    for (int wave = 0; wave < shown; ++wave) {
      const Box swatch{kPageMargin + 64 * real(wave), y - 10, 60, 20};
      svg_.box(swatch, {wave_colour(wave)});
      svg_.text(swatch.centre(), fmt::format("wave {}", wave + 1), {Anchor::middle, 11});
    }
    if (waves_ == shown) return;
    svg_.text({kPageMargin + 64 * real(shown) + 4, y}, fmt::format("and so on, to wave {}", waves_),
              {Anchor::start, 11});
  }

  /// A tile's place in the caller's D, in elements, with the matrices of a batch below each other. It is empty if the
  /// tile lies outside D.
  [[nodiscard]] Box place_of(const TileOrigin& origin) const {
    const double rows = std::min(real(kernel_.tile_m), real(d_.rows) - origin.row);
    const double columns = std::min(real(kernel_.tile_n), real(origin.column_end) - origin.column);
    if (kernel_.swap_ab) return {real(origin.row), origin.column + real(origin.batch * d_.columns), rows, columns};
    return {real(origin.column), origin.row + real(origin.batch * d_.rows), columns, rows};
  }

  void draw_piece(const Piece& piece, const Box& tile, const std::string& where) {
    const double k_blocks = std::max(tiles_.k_blocks, 1);
    const Box part = is_split(piece) ? Box{tile.x, tile.y + tile.height * piece.work.begin / k_blocks, tile.width,
                                           tile.height * piece.work.k_blocks() / k_blocks}
                                     : tile;
    const double stroke = std::min({1.0, part.width / 6, part.height / 6});
    svg_.box(part, {wave_colour(piece.wave), "white", stroke}, fmt::format("{}: {}", where, describe(piece)));
    if (part.height >= 9 && part.width >= text_width(std::to_string(tiles_.clusters - 1).size(), 9)) {
      svg_.text(part.centre(), std::to_string(piece.cluster), {Anchor::middle, 9});
    }
  }

  /// Returns where it ends.
  double draw_tiles(double top) {
    const std::int64_t m = kernel_.swap_ab ? d_.columns : d_.rows;
    const std::int64_t n = kernel_.swap_ab ? d_.rows : d_.columns;
    const double down = std::max(real(m) / (kernel_.swap_ab ? kernel_.tile_n : kernel_.tile_m), 1.0) * real(d_.batch);
    const double across = std::max(real(n) / (kernel_.swap_ab ? kernel_.tile_m : kernel_.tile_n), 1.0);
    const double slices = tiles_.shares > 0 ? real(tiles_.shares) / tiles_.shared_tiles : 1;
    const double height = std::min(down * std::max(40.0, 12 * slices), 640.0);
    const Box area{kLeft, top + 52, std::min(across * 80, kPageWidth), height};
    heading(
        top, "Tiles of D",
        fmt::format("The numbers are workers{}. {}",
                    cluster_ctas_ > 1 ? fmt::format(", of {} blocks each", cluster_ctas_) : ", of one block each",
                    tiles_.shares > 0 ? "An outlined tile has its K split, from top to bottom." : "K is not split."));
    svg_.text({area.x, area.y - 10}, fmt::format("N = {} →", n), {Anchor::start, 11, kFaintInk});
    svg_.text({area.x - 6, area.y + 8}, "M ↓", {Anchor::end, 11, kFaintInk});
    svg_.text({area.x - 6, area.y + 22}, std::to_string(m), {Anchor::end, 11, kFaintInk});
    if (d_.batch > 1) svg_.text({area.x - 6, area.y + 36}, fmt::format("× {}", d_.batch), {Anchor::end, 11, kFaintInk});

    const Point scale{area.width / real(n), area.height / real(m * d_.batch)};
    std::vector<Box> outlines;
    for (const Piece& piece : pieces_) {
      for (int cta_rank = 0; cta_rank < cluster_ctas_; ++cta_rank) {
        const Box place = place_of(tile_origin(kernel_, tiles_, piece.work.cluster_tile, cta_rank));
        if (place.width <= 0 || place.height <= 0) continue;
        const Box tile{area.x + place.x * scale.x, area.y + place.y * scale.y, place.width * scale.x,
                       place.height * scale.y};
        draw_piece(piece, tile,
                   fmt::format("{:.0f}x{:.0f} at ({:.0f},{:.0f})", place.height, place.width, place.y, place.x));
        if (is_split(piece) && piece.work.begin == 0) outlines.push_back(tile);
      }
    }
    for (const Box& tile : outlines) svg_.box(tile, {"none", kInk, std::min(1.0, tile.width / 8)});
    return area.y + area.height;
  }

  /// Returns where it ends.
  double draw_clusters(double top) {
    const double lane = std::clamp(400.0 / lanes_, 2.0, 16.0);
    const Box area{kLeft, top + 36, kPageWidth, lane * lanes_};
    const double k_block = area.width / real(longest_);
    std::int64_t busy = 0;
    svg_.box(area, {"#f2f4f6"});
    for (const Piece& piece : pieces_) {
      const int k_blocks = std::max(piece.work.k_blocks(), 1);
      const Box bar{area.x + k_block * real(piece.start), area.y + lane * (piece.cluster % lanes_), k_block * k_blocks,
                    lane};
      svg_.box(bar, {wave_colour(piece.wave), is_split(piece) ? kInk : "white", 0.4}, describe(piece));
      busy += k_blocks;
    }
    heading(
        top, "Each worker's pieces, in order",
        fmt::format("{} blocks at once, on a GPU of {} SMs, are busy for {:.0f}% of the steps. Lengths are steps of K, "
                    "not measured times.",
                    lanes_ * cluster_ctas_, sms_, 100 * real(busy) / real(longest_) / lanes_));
    const Font label{Anchor::end, 11, kFaintInk};
    const double bottom = area.y + area.height;
    svg_.text({area.x - 6, area.y + 6}, "worker 0", label);
    if (lanes_ > 1) svg_.text({area.x - 6, bottom - 6}, std::to_string(lanes_ - 1), label);
    svg_.text({area.x, bottom + 12}, "0", {Anchor::start, 11, kFaintInk});
    svg_.text({area.x + area.width, bottom + 12}, fmt::format("{} steps of {}", longest_, kernel_.tile_k), label);
    return bottom + 20;
  }

  const KernelConfig& kernel_;
  const TileSchedule& tiles_;
  const Matrix& d_;  // the kernel's
  int cluster_ctas_;
  int sms_;
  int lanes_;  // clusters that run at once
  std::vector<Piece> pieces_;
  int waves_ = 0;
  std::int64_t longest_ = 0;
  Svg svg_;
};

}  // namespace

Xml wave_picture(const GemmLaunch& gemm, const Gpu& gpu, std::string_view title, std::string_view subtitle) {
  return WavePicture(gemm, gpu).draw(title, subtitle);
}

}  // namespace raddle::detail::cli
