// A Hopper consumer's way out: sums go through shared memory, where they form whole lines of D.
#pragma once

#include "kernels/epilogue/piece.cuh"

namespace raddle::detail {

/// Stores one warpgroup's part of each tile, in the rounds that HopperGeometry lays out. TMA stores an aligned D and
/// clips it at the edges; the threads themselves copy out any other. The whole warpgroup makes every call.
template <const KernelConfig& Config>
class StagedStore {
 public:
  RADDLE_DEVICE StagedStore(const HopperParams& params, const EpilogueParams& epilogue, int consumer, int warp,
                            int barrier)
      : params_(params), epilogue_(epilogue), buffer_(Piece::buffer_of(consumer)), warp_(warp), barrier_(barrier) {}

  /// `origin` is the warpgroup's first element. No round of the last tile may still be held. If `ring_is_free`, nobody
  /// else will touch the stages again, and each round gets a part of them instead of waiting for the one before.
  template <class Tile>
  RADDLE_DEVICE void store(const Tile& tile, TileOrigin origin, bool ring_is_free) {
    origin_ = origin;
    const auto finish = [&](int piece) { return Piece::finish(tile, piece); };
    unrolled<0, kFirstHeld>([&]<int Round>(Constant<Round>) { send(Round, finish, kFitsRing && ring_is_free); });
    RADDLE_UNROLL
    for (int piece = kFirstHeldPiece; piece < kGeometry.pieces; ++piece) held_[piece - kFirstHeldPiece] = finish(piece);
    next_round_ = kFirstHeld;
    // Or the compiler takes the leader's branch to last, and gives up its uniform registers.
    if constexpr (kGeometry.held_rounds == 0) arch::sync_warp();
  }

  /// For a piece of work that stores nothing. Overwriting the held rounds on this path too shows the compiler that
  /// their registers are free during the reduction.
  RADDLE_DEVICE void skip() {
    RADDLE_UNROLL
    for (Piece& piece : held_) piece = {};
    origin_ = {};
  }

  /// Sends the next held round, if there is one.
  RADDLE_DEVICE void send_one_held() {
    if (!holding()) return;
    RADDLE_UNROLL
    for (int round = kFirstHeld; round < kGeometry.rounds; ++round) {
      if (round == next_round_) send_held(round);
    }
    ++next_round_;
  }

  RADDLE_DEVICE void send_all_held() {
    RADDLE_UNROLL
    for (int round = kFirstHeld; round < kGeometry.rounds; ++round) {
      if (round >= next_round_) send_held(round);
    }
    next_round_ = kGeometry.rounds;
  }

  /// Shared memory must outlive the copy engine's reads of it.
  RADDLE_DEVICE void close() {
    send_all_held();
    if (kUsesTma && leader()) arch::wait_for_tma_reads<0>();
  }

 private:
  using Element = typename Finisher<Config>::Element;
  using Piece = TilePiece<Config>;

  static constexpr HopperGeometry kGeometry = hopper_geometry(Config);
  static constexpr int kPieceBytes = kGeometry.piece.bytes();
  static constexpr int kFirstHeld = kGeometry.rounds - kGeometry.held_rounds;
  static constexpr int kFirstHeldPiece = kFirstHeld * kGeometry.pieces_per_round;
  static constexpr bool kFitsRing = kGeometry.pieces * kPieceBytes <= kGeometry.staging_offset;
  static constexpr bool kColumnMajor = Config.epilogue.d_column_major;
  static constexpr bool kUsesTma = Config.epilogue.d_aligned;

  static constexpr int pieces_in(int round) {
    return smaller(kGeometry.pieces_per_round, kGeometry.pieces - round * kGeometry.pieces_per_round);
  }

  [[nodiscard]] RADDLE_DEVICE bool leader() const { return warp_ == 0 && arch::elect_one(); }
  [[nodiscard]] RADDLE_DEVICE bool holding() const {
    return kGeometry.held_rounds > 0 && next_round_ < kGeometry.rounds;
  }
  [[nodiscard]] RADDLE_DEVICE TileOrigin piece_origin(int round, int index) const {
    const int column = (round * kGeometry.pieces_per_round + index) * kGeometry.piece_columns;
    return origin_.moved(column / Config.tile_n * kWgmmaRows, column % Config.tile_n);
  }

  /// Only a group's tiles are often much narrower than the widest.
  static RADDLE_DEVICE bool is_wanted(TileOrigin piece) {
    return Config.grouped != Grouped::rows || piece.columns() > 0;
  }

  RADDLE_DEVICE void send_held(int round) const {
    send(
        round, [&](int piece) { return held_[piece - kFirstHeldPiece]; }, false);
  }

  /// `take` gives a piece of the tile by its index.
  template <class Take>
  RADDLE_DEVICE void send(int round, Take take, bool through_ring) const {
    const SharedAddress first =
        through_ring ? arch::shared_base() + static_cast<u32>(round * kGeometry.pieces_per_round * kPieceBytes)
                     : buffer_;
    const auto piece_address = [first](int index) { return first + static_cast<u32>(index * kPieceBytes); };
    // The round before must have left the buffer. Only the thread that issued its stores can wait for them.
    if (kUsesTma && !through_ring && leader()) arch::wait_for_tma_reads<0>();
    arch::sync_threads(barrier_, kWarpgroupSize);
    RADDLE_UNROLL
    for (int i = 0; i < pieces_in(round); ++i) {
      if (is_wanted(piece_origin(round, i))) take(round * kGeometry.pieces_per_round + i).stage(piece_address(i));
    }
    if constexpr (kUsesTma) arch::fence_async_proxy();
    arch::sync_threads(barrier_, kWarpgroupSize);

    if constexpr (!kUsesTma) {
      RADDLE_NO_UNROLL
      for (int i = 0; i < pieces_in(round); ++i) copy_by_threads(piece_address(i), piece_origin(round, i));
    } else if (leader()) {
      RADDLE_UNROLL
      for (int i = 0; i < pieces_in(round); ++i) copy_by_tma(piece_address(i), piece_origin(round, i));
      arch::commit_tma_stores();
    }
  }

  RADDLE_DEVICE void copy_by_tma(SharedAddress piece, TileOrigin origin) const {
    constexpr TileShape kShape = kGeometry.piece;
    if (!is_wanted(origin)) return;
    const int z = Config.grouped == Grouped::none ? origin.batch : origin.batch * params_.d_batch_step;
    RADDLE_UNROLL
    for (int slab = 0; slab < kShape.slabs(); ++slab) {
      const u32 x = (kColumnMajor ? origin.row : origin.column) + static_cast<u32>(slab * kShape.slab_length());
      const u32 y = kColumnMajor ? origin.column : origin.row;
      if (static_cast<int>(x | y) < 0)
        continue;  // past the edge of the largest D, where TMA would see a negative index
      const SharedAddress source = piece + static_cast<u32>(slab * kShape.slab_bytes());
      if constexpr (Config.flexible()) {
        arch::tma_store_until(params_.d, source, static_cast<int>(x), static_cast<int>(y), z,
                              static_cast<int>(origin.column_end));
      } else {
        arch::tma_store(params_.d, source, static_cast<int>(x), static_cast<int>(y), z);
      }
    }
  }

  /// Neighbouring threads take neighbouring elements of a line, so their stores merge.
  RADDLE_DEVICE void copy_by_threads(SharedAddress piece, TileOrigin origin) const {
    constexpr TileShape kShape = kGeometry.piece;
    constexpr int kLinesAtOnce = kWarpgroupSize / kShape.length;
    const int element = thread_in_warpgroup() % kShape.length;
    const int first_line = thread_in_warpgroup() / kShape.length;
    const TileOrigin first = kColumnMajor ? origin.moved(element, first_line) : origin.moved(first_line, element);
    const u32 column_end = Config.flexible() ? origin.column_end : epilogue_.n;
    if (first.row >= epilogue_.m || first.column >= column_end) return;

    const u32 lines_left = kColumnMajor ? column_end - first.column : epilogue_.m - first.row;
    const i64 stride = kLinesAtOnce * (kColumnMajor ? epilogue_.d.column_stride : epilogue_.d.row_stride);
    Element* target = element_at<Element>(epilogue_.d, first);
    RADDLE_UNROLL
    for (int i = 0; i < kShape.lines; i += kLinesAtOnce, target += stride) {
      // The swizzle repeats every 8 lines. Saying so leaves the compiler a few addresses to keep, not one a line.
      const int line = first_line + i % 8;
      const int offset = (kColumnMajor ? at<Piece::kLayout>(element, line) : at<Piece::kLayout>(line, element)) +
                         i / 8 * 8 * kShape.width();
      const auto value = arch::load_shared<Element>(piece + static_cast<u32>(offset));
      if (static_cast<u32>(i) < lines_left) arch::store_global(target, value);
    }
  }

  const HopperParams& params_;
  const EpilogueParams& epilogue_;
  SharedAddress buffer_;
  int warp_;  // in the warpgroup
  int barrier_;
  TileOrigin origin_{};
  int next_round_ = kGeometry.rounds;
  Piece held_[larger(kGeometry.pieces - kFirstHeldPiece, 1)]{};
};

}  // namespace raddle::detail
