#pragma once

#include "kernels/lib/schedule/group_table.cuh"

namespace raddle::detail {

/// How many of a matrix's rows, or columns, share a scale.
enum class Span : u8 { one, block, all };

/// One output of a quantiser, whose source runs along its rows.
struct QuantizedConfig {
  DType type = DType::f32;  // not fp8 if there is no such output
  Span rows = Span::one;
  Span columns = Span::one;
  bool transposed = false;  // it runs down its columns

  /// Whether its scales take a pass of their own over the source.
  [[nodiscard]] constexpr bool spans_tiles() const { return rows == Span::all || columns == Span::all; }

  friend constexpr bool operator==(const QuantizedConfig&, const QuantizedConfig&) = default;
};

struct QuantizeConfig {
  enum class Pass : u8 {
    measure,  // finds the maxima of the blocks that span tiles
    tiles,
    rows,  // for one output with a scale a row: both passes, a row at a time
  };

  DType input = DType::bf16;
  bool grouped = false;  // groups divide the rows
  Pass pass = Pass::tiles;
  QuantizedConfig first{};
  QuantizedConfig second{};
  bool gathers = false;  // each row is looked up by an index

  [[nodiscard]] constexpr bool measures() const { return pass == Pass::measure; }

  friend constexpr bool operator==(const QuantizeConfig&, const QuantizeConfig&) = default;
};

inline constexpr int kQuantizeThreads = 256;          // for a tile of kScaleBlock x kScaleBlock
inline constexpr int kAmaxLd = kScaleBlock * 4 + 16;  // padded, so that neighbouring squares' amaxes miss each other
inline constexpr int kTileScalesBytes = kScaleBlock * 8 + kScaleBlock / 8 * kAmaxLd;
inline constexpr int kQuantizeSharedBytes = kScaleBlock * kScaleBlock + 2 * kTileScalesBytes;
inline constexpr int kQuantizeRowThreads = 128;

struct QuantizedParams {
  Strided<void> data;
  Strided<void> scales;
  u32* amaxes = nullptr;  // if blocks span tiles: their largest magnitudes, matrix after matrix
  int amaxes_per_matrix = 0;
  i64 amax_count = 0;
};

struct QuantizeParams {
  Strided<const void> source;
  u32 rows = 0;
  u32 columns = 0;
  int tiles = 0;
  Divisor tiles_across;
  Divisor tiles_down;
  QuantizedParams first;
  QuantizedParams second;
  const int* source_of_row = nullptr;
  GroupTable blocks;  // if groups divide the rows: a ticket for each block
};

}  // namespace raddle::detail
