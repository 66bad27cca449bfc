// Stream-K. The first tiles go whole to the clusters in turn. The k-blocks of the rest form one sequence, which the
// clusters divide evenly, across the tiles' borders, so that none idles through a last wave.
#include <raddle/device.cuh>

using namespace raddle::device;

using Mainloop = WgmmaMainloop<DType::bf16, 128, 256, 64, 2>;
using Stages = Pipeline<4, Mainloop::kStageBytes, 8, 2>;
using Store = TileStore<DType::bf16>;

constexpr int kHalfOfB = SharedTile<DType::bf16, 128, 64>::kBytes;

struct Schedule {
  int tiles, whole_tiles, k_blocks, clusters;

  // Where a cluster's share of the sequence begins. The sequence is empty, or has a k-block for each cluster.
  __device__ int share(int cluster) const { return (tiles - whole_tiles) * k_blocks * cluster / clusters; }

  // Calls work(tile, begin, end) for each range of k-blocks that is this cluster's.
  template <class Work>
  __device__ void for_each(int cluster, Work work) const {
    int next_whole = cluster, at = share(cluster);
    const int share_end = share(cluster + 1);
    while (next_whole < whole_tiles || at < share_end) {
      const bool is_whole = next_whole < whole_tiles;
      const int begin = is_whole ? 0 : at % k_blocks;
      const int end = is_whole ? k_blocks : min(k_blocks, begin + share_end - at);
      work(is_whole ? next_whole : whole_tiles + at / k_blocks, begin, end);
      next_whole += clusters;
      if (!is_whole) at += end - begin;
    }
  }
};

// Each consumer warp of the grid has a slot for its 16 x 256 partial sums, and a flag that is 0 between launches.
struct Slots {
  float4* partials;
  int* flags;

  template <class Sums>
  __device__ void send(int slot, const Sums& sums) const {
    const float* const own = sums.values[0];
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      partials[(slot * 32 + i) * 32 + lane_index()] =
          make_float4(own[4 * i], own[4 * i + 1], own[4 * i + 2], own[4 * i + 3]);
    }
    __threadfence();  // the sums are visible before the flag is
    __syncwarp();
    if (lane_index() == 0) atomicExch(&flags[slot], 1);
  }

  template <class Sums>
  __device__ void add(int slot, Sums& sums) const {
    while (lane_index() == 0 && atomicExch(&flags[slot], 0) == 0) {
    }
    __syncwarp();
    __threadfence();
    float* const own = sums.values[0];
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const float4 other = __ldcg(&partials[(slot * 32 + i) * 32 + lane_index()]);
      own[4 * i] += other.x, own[4 * i + 1] += other.y, own[4 * i + 2] += other.z, own[4 * i + 3] += other.w;
    }
  }
};

// Blocks wait for each other, so all of them must be resident at once.
__global__ void __launch_bounds__(384, 1)
    stream_k(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
             const __grid_constant__ TensorMap d, int m, int n, int k, int group, int whole_tiles, float4* partials,
             int* flags) {
  const TileOrder tiles(ceil_div(m, 256), ceil_div(n, 256), group);
  const Schedule schedule{tiles.size(), whole_tiles, ceil_div(k, 64), int(gridDim.x / 2)};
  const int cluster = blockIdx.x / 2, warp = warp_index(), rank = cluster_rank();
  Stages stages;

  if (warp >= 8) {
    shrink_registers<56>();  // the schedule takes a few more
    if (warp != 8 || !elect_one()) return;
    schedule.for_each(cluster, [&](int tile, int begin, int end) {
      const TilePlace place = tiles[tile];
      for (int k_block = begin; k_block < end; ++k_block) {
        const auto [stage, full] = stages.acquire();
        tma_load(stage, a, full, k_block * 64, place.m * 256 + rank * 128);
        tma_load_multicast(0b11, stage + Mainloop::kOffsetOfB + rank * kHalfOfB, b, full, k_block * 64,
                           place.n * 256 + rank * 128);
      }
    });
    stages.finish();
  } else {
    grow_registers<224>();
    Store store(d, shared_base() + Stages::kBytes + warp * Store::kBytes);
    const Slots slots{partials, flags};
    const auto slot_of = [&](int owner) { return (2 * owner + rank) * 8 + warp; };
    schedule.for_each(cluster, [&](int tile, int begin, int end) {
      const TilePlace place = tiles[tile];
      auto sums = Mainloop::run(warp / 4, end - begin, stages);
      // Only a share's first range can start inside a tile. It is sent before the cluster waits for any other.
      if (begin > 0) return slots.send(slot_of(cluster), sums);
      // The cluster that starts a tile finishes it, with the sums of those after it, in a fixed order.
      for (int other = cluster + 1; end < schedule.k_blocks; ++other) {
        slots.add(slot_of(other), sums);
        end += schedule.share(other + 1) - schedule.share(other);
      }
      store(sums, place.m * 256 + rank * 128 + Mainloop::first_row(warp), place.n * 256);
    });
    store.finish();
  }
}
