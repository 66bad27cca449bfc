#include "cli/pictures/pictures.hpp"

namespace raddle::detail::cli {
namespace {

constexpr int kColours = 8;
constexpr double kPageMargin = 16;
constexpr double kLeft = 72;
constexpr double kPageWidth = 880;

/// Three eighths of a turn apart, so that each wave stands out from the one before.
std::string wave_colour(int wave) { return pale_colour(real(wave * 3 % kColours) / kColours); }

struct Piece {
  Work work;
  int cluster = 0;
  int wave = 0;
  i64 start = 0;  // the k-blocks that come before it on its SMs
};

struct WavePicture {
  const KernelConfig& kernel;
  const TileSchedule& tiles;
  const Matrix& d;  // the kernel's
  int lanes;        // clusters that run at once
  std::vector<Piece> pieces{};
  int waves = 0;
  i64 longest = 0;
  Svg svg{};

  void run_scheduler() {
    std::vector<Piece> next(static_cast<std::size_t>(lanes));
    for (int cluster = 0; cluster < tiles.clusters; ++cluster) {
      Piece& piece = next[static_cast<std::size_t>(cluster % lanes)];
      piece.cluster = cluster;
      for (Scheduler scheduler(tiles, cluster); scheduler.next(piece.work);) {
        pieces.push_back(piece);
        waves = std::max(waves, ++piece.wave);
        longest = std::max(longest, piece.start += std::max(piece.work.k_blocks(), 1));
      }
    }
  }

  [[nodiscard]] bool is_split(const Piece& piece) const { return piece.work.k_blocks() < tiles.k_blocks; }

  [[nodiscard]] std::string describe(const Piece& piece) const {
    return fmt::format("wave {}, worker {}, {} steps of {} from step {}", piece.wave + 1, piece.cluster,
                       piece.work.k_blocks(), tiles.k_blocks, piece.work.begin);
  }

  void heading(double y, std::string_view text, std::string_view note, double size = 13) {
    svg.text({kPageMargin, y}, text, {"start", size, kInk, true});
    svg.text({kPageMargin, y + size + 5}, note, {"start", 12});
  }

  /// A tile's place in the caller's D, in elements, with the matrices of a batch below each other. It is empty if the
  /// tile lies outside D.
  [[nodiscard]] Box place_of(const TileOrigin& origin) const {
    const double rows = std::min(real(kernel.tile_m), real(d.rows) - origin.row);
    const double columns = std::min(real(kernel.tile_n), real(origin.column_end) - origin.column);
    if (kernel.swap_ab) return {real(origin.row), origin.column + real(origin.batch * d.columns), rows, columns};
    return {real(origin.column), origin.row + real(origin.batch * d.rows), columns, rows};
  }

  /// Returns where it ends.
  double draw_tiles(double top) {
    const auto [m, n] = kernel.swap_ab ? std::pair(d.columns, d.rows) : std::pair(d.rows, d.columns);
    const double down = std::max(real(m) / (kernel.swap_ab ? kernel.tile_n : kernel.tile_m), 1.0) * real(d.batch);
    const double across = std::max(real(n) / (kernel.swap_ab ? kernel.tile_m : kernel.tile_n), 1.0);
    const double slices = tiles.shares > 0 ? real(tiles.shares) / tiles.shared_tiles : 1;
    const Box area{kLeft, top + 52, std::min(across * 80, kPageWidth),
                   std::min(down * std::max(40.0, 12 * slices), 640.0)};
    heading(
        top, "Tiles of D",
        fmt::format("The numbers are workers, of {} each. {}", counted(kernel.cluster_size(), "block"),
                    tiles.shares > 0 ? "An outlined tile has its K split, from top to bottom." : "K is not split."));
    svg.text({area.x, area.y - 10}, fmt::format("N = {} →", n));
    svg.text({area.x - 6, area.y + 8}, "M ↓", {"end"});
    svg.text({area.x - 6, area.y + 22}, m, {"end"});
    if (d.batch > 1) svg.text({area.x - 6, area.y + 36}, fmt::format("× {}", d.batch), {"end"});

    const Point scale{area.width / real(n), area.height / real(m * d.batch)};
    std::vector<Box> outlines;
    for (const Piece& piece : pieces) {
      for (int cta_rank = 0; cta_rank < kernel.cluster_size(); ++cta_rank) {
        const auto [x, y, columns, rows] = place_of(tile_origin(kernel, tiles, piece.work.cluster_tile, cta_rank));
        if (columns <= 0 || rows <= 0) continue;
        Box part{area.x + x * scale.x, area.y + y * scale.y, columns * scale.x, rows * scale.y};
        if (is_split(piece) && piece.work.begin == 0) outlines.push_back(part);
        if (is_split(piece)) {
          part.y += part.height * piece.work.begin / tiles.k_blocks;
          part.height *= real(piece.work.k_blocks()) / tiles.k_blocks;
        }
        svg.box(part, {wave_colour(piece.wave), "white", std::min({1.0, part.width / 6, part.height / 6})},
                fmt::format("{:.0f}x{:.0f} at ({:.0f},{:.0f}): {}", rows, columns, y, x, describe(piece)));
        if (part.height < 9 || part.width < text_width(tiles.clusters - 1, 9)) continue;
        svg.text(part.centre(), piece.cluster, {"middle", 9, kInk});
      }
    }
    for (const Box& tile : outlines) svg.box(tile, {"none", kInk, std::min(1.0, tile.width / 8)});
    return area.y + area.height;
  }

  /// Returns where it ends.
  double draw_clusters(double top, int sms) {
    const double lane = std::clamp(400.0 / lanes, 2.0, 16.0);
    const Box area{kLeft, top + 36, kPageWidth, lane * lanes};
    const double k_block = area.width / real(longest);
    double busy = 0;
    svg.box(area, {"#f2f4f6"});
    for (const Piece& piece : pieces) {
      const double length = k_block * std::max(piece.work.k_blocks(), 1);
      svg.box({area.x + k_block * real(piece.start), area.y + lane * (piece.cluster % lanes), length, lane},
              {wave_colour(piece.wave), is_split(piece) ? kInk : "white", 0.4}, describe(piece));
      busy += length / area.width / lanes;
    }
    heading(
        top, "Each worker's pieces, in order",
        fmt::format("{} blocks at once, on a GPU of {} SMs, are busy for {:.0f}% of the steps. Lengths are steps of "
                    "K, not measured times.",
                    lanes * kernel.cluster_size(), sms, 100 * busy));
    const double bottom = area.y + area.height;
    svg.text({area.x - 6, area.y + 6}, "worker 0", {"end"});
    if (lanes > 1) svg.text({area.x - 6, bottom - 6}, lanes - 1, {"end"});
    svg.text({area.x, bottom + 12}, 0);
    svg.text({area.x + area.width, bottom + 12}, fmt::format("{} steps of {}", longest, kernel.tile_k), {"end"});
    return bottom + 20;
  }
};

}  // namespace

Xml wave_picture(const GemmLaunch& gemm, const Gpu& gpu, std::string_view title, std::string_view subtitle) {
  constexpr i64 kMostPieces = 32768;
  const TileSchedule& tiles = gemm.schedule;
  const i64 count = (i64{tiles.whole_tiles} + tiles.shared_tiles + tiles.shares) * gemm.kernel.cluster_size();
  refuse_if(count > kMostPieces, "--svg draws at most {} tiles and pieces of tiles, but this plan has {}", kMostPieces,
            count);
  WavePicture picture{gemm.kernel, tiles, gemm.d.matrix, tiles.clusters};
  if (tiles.reduction == Reduction::cluster) {  // only this may have more clusters than run at once
    const int clusters = gpu.clusters.at(static_cast<std::size_t>(gemm.launch.cluster));
    picture.lanes = std::min(tiles.clusters, clusters * resident_blocks(gemm.kernel, gpu) * tiles.slices);
  }
  picture.run_scheduler();
  picture.heading(22, title, subtitle, 16);
  for (int wave = 0; wave < std::min(picture.waves, kColours); ++wave) {
    const Box swatch{kPageMargin + 64 * wave, 62, 60, 20};
    picture.svg.box(swatch, {wave_colour(wave)});
    picture.svg.text(swatch.centre(), fmt::format("wave {}", wave + 1), {"middle", 11, kInk});
  }
  if (picture.waves > kColours)
    picture.svg.text({kPageMargin + 64 * kColours + 4, 72}, fmt::format("and so on, to wave {}", picture.waves));
  const double bottom = picture.draw_clusters(picture.draw_tiles(110) + 36, gpu.sms);
  return picture.svg.finish(kLeft + kPageWidth + 2 * kPageMargin, bottom + kPageMargin, title);
}

}  // namespace raddle::detail::cli
