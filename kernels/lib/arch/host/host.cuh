// The functions of kernels/lib/arch/ for the host compiler: thin calls into the simulator, each with its caller's line.
// Every kernel compiles this at run time, so it includes no standard header and models nothing itself.
#pragma once

#include "kernels/lib/arch/host/hardware.cuh"

// NOLINTBEGIN(bugprone-macro-parentheses): Params is a type.
#define RADDLE_KERNEL(name, Params, threads, blocks_per_sm)                                                          \
  static void name##_body(const Params& params);                                                                     \
  extern "C" __attribute__((visibility("default"))) const ::raddle::detail::sim::KernelEntry name{                   \
      &::raddle::detail::arch::hardware, [](const void* bytes) { name##_body(*static_cast<const Params*>(bytes)); }, \
      sizeof(Params), threads, blocks_per_sm};                                                                       \
  static void name##_body([[maybe_unused]] const Params& params)
// NOLINTEND(bugprone-macro-parentheses)

namespace raddle::detail::arch {

using sim::Site;

inline sim::Hardware hardware{};

// thread.cuh

inline int thread_index() { return hardware.identity().thread; }
inline int block_index() { return hardware.identity().block; }
inline int block_count() { return hardware.identity().blocks; }
inline int cluster_rank() { return hardware.identity().cluster_rank; }
inline SharedAddress shared_base() { return hardware.shared_base; }
inline int shuffle(int value, int lane, Site site = Site::here()) { return hardware.shuffle(site, value, lane); }
inline int shuffle_by_low_bits(int value, u32 bits, Site site = Site::here()) {
  return shuffle(value, static_cast<int>(bits % kWarpSize), site);
}
inline int shuffle_in_eights(int value, int lane, Site site = Site::here()) {
  return shuffle(value, thread_index() % kWarpSize / 8 * 8 + lane, site);
}
template <class T>
T opaque(T value) {
  return value;
}
inline u32 match_lanes(int value, Site site = Site::here()) {
  u32 bits = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) bits |= shuffle(value, lane, site) == value ? 1U << lane : 0;
  return bits;
}
inline bool any_lane(bool vote, Site site = Site::here()) { return hardware.any_lane(site, vote); }
inline int count_bits(u32 bits) { return __builtin_popcount(bits); }
inline bool elect_one(Site site = Site::here()) { return hardware.elect_one(site); }

template <int Count>
void grow_registers(Site site = Site::here()) {
  hardware.set_registers(site, Count, true);
}
template <int Count>
void shrink_registers(Site site = Site::here()) {
  hardware.set_registers(site, Count, false);
}

inline void wait_for_prior_grid() { hardware.wait_for_prior_grid(); }
inline void release_next_grid() {}

// barrier.cuh

inline void sync_warp(Site site = Site::here()) { hardware.sync_warp(site); }
inline void sync_block(Site site = Site::here()) { hardware.sync_block(site); }
inline void sync_threads(int id, int threads, Site site = Site::here()) {
  hardware.sync_threads(site, id, threads, false);
}
inline bool sync_threads_any(int id, int threads, bool vote, Site site = Site::here()) {
  return hardware.sync_threads(site, id, threads, vote);
}
inline void cluster_arrive(Site site = Site::here()) { hardware.cluster_arrive(site); }
inline void cluster_arrive_relaxed(Site site = Site::here()) { hardware.cluster_arrive(site); }
inline void cluster_wait(Site site = Site::here()) { hardware.cluster_wait(site); }
inline void mbarrier_init(SharedAddress barrier, int arrivals, Site site = Site::here()) {
  hardware.mbarrier_init(site, barrier, arrivals);
}
inline void fence_mbarrier_init() {}
inline void mbarrier_arrive(SharedAddress barrier, Site site = Site::here()) {
  hardware.mbarrier_arrive(site, barrier, sim::kOwnBlock, 0);
}
inline void mbarrier_arrive_expecting(SharedAddress barrier, int bytes, Site site = Site::here()) {
  hardware.mbarrier_arrive(site, barrier, sim::kOwnBlock, bytes);
}
inline void mbarrier_arrive_at(SharedAddress barrier, int rank, Site site = Site::here()) {
  hardware.mbarrier_arrive(site, barrier, rank, 0);
}
inline void mbarrier_wait(SharedAddress barrier, u32 parity, Site site = Site::here()) {
  hardware.mbarrier_wait(site, barrier, parity);
}

// convert.cuh

template <DType Type>
u32 pack_pair(float low, float high) {
  return hardware.pack_pair(Type, low, high);
}
inline float widen_f16(u16 bits) { return hardware.widen_f16(bits); }
template <DType Type>
u32 widen_fp8_pair(u16 bytes) {
  const auto value = [](int byte) {
    if (Type == DType::e5m2 || (byte & 0x7f) == 0x7f) return widen_f16(static_cast<u16>(byte << 8));
    return widen_f16(static_cast<u16>((byte & 0x80) << 8 | (byte & 0x7f) << 7)) * 256;
  };
  return pack_pair<DType::f16>(value(bytes & 0xff), value(bytes >> 8));
}
/// It rounds to f32 on the way, which changes nothing where the exact result has at most 24 bits.
template <DType Type>
u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
  const auto result = [&](int shift) {
    const auto value = [shift](u32 pair) {
      return Type == DType::f16 ? widen_f16(static_cast<u16>(pair >> shift))
                                : __builtin_bit_cast(float, pair >> shift << 16);
    };
    return __builtin_fmaf(value(a), value(b), value(c));
  };
  return pack_pair<Type>(result(0), result(16));
}
inline u32 mask_and_set(u32 word, u32 mask, u32 bits) { return (word & mask) | bits; }
inline u32 spread_half(u32 pair, int half) { return (pair >> 16 * half & 0xffff) * 0x10001; }
inline u32 max_pairs(u32 a, u32 b) { return max(a >> 16, b >> 16) << 16 | max(a & 0xffff, b & 0xffff); }
inline u32 pick_bytes(u32 low, u32 high, u32 choice) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i)
    result |= static_cast<u32>((u64{high} << 32 | low) >> (choice >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return result;
}
inline int round_to_int(double value) { return hardware.round_to_int(value); }
inline float multiply(float a, float b) { return a * b; }
inline float add(float a, float b) { return a + b; }
inline float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float divide(float a, float b) { return a / b; }
inline float capped_magnitude(float x, float cap) { return __builtin_fabsf(x) < cap ? __builtin_fabsf(x) : cap; }
inline float larger(float a, float b) { return __builtin_fmaxf(a, b); }
inline float positive_part(float x) { return x <= 0 ? 0 : x; }
template <DType Type>
u32 raise_amaxes(u32 amaxes, u32 x) {
  constexpr u32 kMagnitude = Type == DType::f32 ? 0x7fffffff : 0x7fff;
  constexpr u32 kInfinity = Type == DType::f32 ? 0x7f800000 : Type == DType::f16 ? 0x7c00 : 0x7f80;
  u32 result = (amaxes ^ x) & (Type == DType::f32 ? 0x80000000 : 0x80008000);
  for (int shift = 0; shift < 32; shift += 8 * size_of(Type)) {
    const u32 magnitude = x >> shift & kMagnitude;
    result |= max(amaxes >> shift & kMagnitude, magnitude < kInfinity ? magnitude : 0) << shift;
  }
  return result;
}
inline double multiply(double a, double b) { return a * b; }
inline double add(double a, double b) { return a + b; }
inline double multiply_add(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline double exp(double x) { return __builtin_exp(x); }
inline double erfc(double x) { return __builtin_erfc(x); }

inline float flush_subnormal(float x) { return __builtin_fabsf(x) < 0x1p-126F ? __builtin_copysignf(0, x) : x; }
inline float exp2_approx(float x) { return flush_subnormal(__builtin_exp2f(x)); }
inline float reciprocal_approx(float x) { return flush_subnormal(1 / flush_subnormal(x)); }

// memory.cuh

template <class T>
T value_at(const void* address) {
  static_assert(sizeof(T) <= 16 && (sizeof(T) & (sizeof(T) - 1)) == 0);
  T value;
  __builtin_memcpy(&value, address, sizeof(T));
  return value;
}

template <class T>
T load_global(const T* address, Site site = Site::here()) {
  hardware.read_global(site, address, sizeof(T));
  return value_at<T>(address);
}
template <class T>
void store_global(T* address, T value, Site site = Site::here()) {
  hardware.write_global(site, address, sizeof(T));
  __builtin_memcpy(address, &value, sizeof(T));
}
template <class T>
T load_global_coherent(const T* address, Site site = Site::here()) {
  static_assert(sizeof(T) == 16);
  return load_global(address, site);
}

template <class T>
T load_shared(SharedAddress address, Site site = Site::here()) {
  return value_at<T>(hardware.read_shared(site, address, sizeof(T), sim::kOwnBlock));
}
template <class T>
void store_shared(SharedAddress address, T value, Site site = Site::here()) {
  __builtin_memcpy(hardware.write_shared(site, address, sizeof(T), sim::kOwnBlock), &value, sizeof(T));
}
template <class T>
T load_shared_at(SharedAddress address, int rank, Site site = Site::here()) {
  static_assert(sizeof(T) == 16);
  return value_at<T>(hardware.read_shared(site, address, sizeof(T), rank));
}

inline void send_to_block(SharedAddress target, Vector<u32, 4> low, Vector<u32, 4> high, SharedAddress barrier,
                          int rank, Site site = Site::here()) {
  __builtin_memcpy(hardware.write_shared(site, target, 16, rank), &low, 16);
  __builtin_memcpy(hardware.write_shared(site, target + 16, 16, rank), &high, 16);
  hardware.mbarrier_arrive(site, barrier, rank, 0);
}

inline u64 atomic_add(u64* address, u64 value, Site site = Site::here()) {
  return hardware.atomic_add(site, address, value);
}
inline u64 atomic_compare_swap(u64* address, u64 expected, u64 desired, Site site = Site::here()) {
  return hardware.atomic_compare_swap(site, address, expected, desired);
}
inline void atomic_max(u32* address, u32 value, Site site = Site::here()) {
  hardware.write_global(site, address, 4);
  *address = max(*address, value);
}
inline void atomic_add_release(u64* address, u64 value, Site site = Site::here()) {
  hardware.atomic_add(site, address, value);
}
inline u32 own_counters[2];
inline void clear_own_counter(u32 which) { __atomic_store_n(&own_counters[which], 0, __ATOMIC_RELAXED); }
inline void raise_own_counter(u32 which) { __atomic_fetch_add(&own_counters[which], 1, __ATOMIC_RELAXED); }
inline u32 read_own_counter(u32 which) { return __atomic_load_n(&own_counters[which], __ATOMIC_RELAXED); }
inline void wait_until_equal(const u64* address, u64 value, Site site = Site::here()) {
  hardware.wait_until_equal(site, address, value);
}

inline void copy_async(SharedAddress target, const void* source, int bytes, Site site = Site::here()) {
  hardware.copy_async(site, target, source, bytes);
}
inline void copy_chunk_async(SharedAddress target, const void* source, bool wanted, Site site = Site::here()) {
  copy_async(target, source, wanted ? 16 : 0, site);
}
/// It lands at once, which is what shows a stage that is overwritten too early.
template <int Bytes = 4>
void copy_word_async(SharedAddress target, const void* source, bool wanted, Site site = Site::here()) {
  store_shared(target, wanted ? load_global(static_cast<const Bits<Bytes>*>(source), site) : 0, site);
}
inline void arrive_after_copies(SharedAddress barrier, Site site = Site::here()) {
  hardware.commit_copies();
  hardware.wait_for_copies(site, 0);
  mbarrier_arrive(barrier, site);
}
inline void arrive_after_copies_and_stores(SharedAddress barrier, Site site = Site::here()) {
  arrive_after_copies(barrier, site);
}
inline void commit_copies() { hardware.commit_copies(); }
template <int Pending>
void wait_for_copies(Site site = Site::here()) {
  hardware.wait_for_copies(site, Pending);
}

template <bool Transpose>
Vector<u32, 4> load_matrices(SharedAddress row, Site site = Site::here()) {
  Vector<u32, 4> words;
  hardware.load_matrices(site, row, Transpose, words.values);
  return words;
}
template <bool Transpose, int Count>
void store_matrices(SharedAddress row, Vector<u32, Count> words, Site site = Site::here()) {
  static_assert(Count == 2 || Count == 4);
  hardware.store_matrices(site, row, Transpose, words.values, Count);
}

// mma.cuh

template <DType Input>
void mma_sync(AccType<Input>* acc, Vector<u32, 4> a, u32 b0, u32 b1, Site site = Site::here()) {
  hardware.mma_sync(site, Input, acc, a.values, u64{b1} << 32 | b0);
}
inline void mma_sync_f64(double* acc, const double (&a)[4], const double (&b)[2], Site site = Site::here()) {
  hardware.mma_sync_f64(site, acc, a, b);
}

// tma.cuh

struct CachePolicy {};

inline CachePolicy cache_policy(bool /*read_once*/) { return {}; }
inline void prefetch_tensor_map(const TensorMap& /*map*/) {}
inline void tma_load(SharedAddress target, const TensorMap& map, SharedAddress barrier, int x, int y, int z,
                     CachePolicy /*policy*/, Site site = Site::here()) {
  hardware.tma_load(site, target, map, barrier, {x, y, z}, sim::kOwnBlock);
}
inline void tma_load_multicast(SharedAddress target, const TensorMap& map, SharedAddress barrier, int x, int y, int z,
                               CachePolicy /*policy*/, u16 ranks, Site site = Site::here()) {
  hardware.tma_load(site, target, map, barrier, {x, y, z}, ranks);
}
inline void tma_prefetch(const TensorMap& map, int x, int y, int z, Site site = Site::here()) {
  hardware.tma_prefetch(site, map, {x, y, z});
}
inline void leave_undefined(SharedAddress first, int bytes, Site site = Site::here()) {
  hardware.leave_undefined(site, first, bytes);
}
inline void tma_store(const TensorMap& map, SharedAddress source, int x, int y, int z, Site site = Site::here()) {
  hardware.tma_store(site, map, source, {x, y, z});
}
inline void tma_store_until(const TensorMap& map, SharedAddress source, int x, int y, int z, int end,
                            Site site = Site::here()) {
  hardware.tma_store(site, map, source, {x, y, z, end});
}
inline void tma_load_until(SharedAddress target, const TensorMap& map, SharedAddress barrier, int x, int y, int z,
                           int end, u16 ranks, Site site = Site::here()) {
  hardware.tma_load(site, target, map, barrier, {x, y, z, end}, ranks == 0 ? sim::kOwnBlock : ranks);
}
inline void commit_tma_stores() { hardware.commit_tma_stores(); }
template <int Pending>
void wait_for_tma_reads(Site site = Site::here()) {
  hardware.wait_for_tma_reads(site, Pending);
}
inline void fence_async_proxy(Site site = Site::here()) { hardware.fence_async_proxy(site); }

// wgmma.cuh

inline void wgmma_fence() { hardware.wgmma_fence(); }
inline void wgmma_commit() { hardware.wgmma_commit(); }
template <int Pending>
void wgmma_wait(Site site = Site::here()) {
  hardware.wgmma_wait(site, Pending);
}
inline void pin_register(float& /*value*/) {}
template <int N, class T>
void pin_registers(T* /*accumulators*/) {}

template <DType Input, int N, bool TransposeA, bool TransposeB, DType InputB = Input>
void wgmma(AccType<Input>* acc, u64 a, u64 b, bool accumulate, Site site = Site::here()) {
  static_assert(N % 8 == 0 && N >= 8 && N <= 256);
  static_assert(Input != DType::i8 || N <= 24 || N % 16 == 0, "int8 has no WGMMA of this width");
  static_assert(size_of(Input) == 2 || !(TransposeA || TransposeB));
  hardware.wgmma(site, acc, {a, b, N, Input, TransposeA, TransposeB, accumulate, InputB}, nullptr);
}
template <DType Input, int N, bool Accumulate = true, bool TransposeB = false>
void wgmma_from_registers(float* acc, const Vector<u32, 4>& a, u64 b, Site site = Site::here()) {
  static_assert(N % 8 == 0 && N >= 8 && N <= 256 && size_of(Input) == 2);
  hardware.wgmma(site, acc, {0, b, N, Input, false, TransposeB, Accumulate, Input, true}, a.values);
}

}  // namespace raddle::detail::arch
