// One small kernel for each of the simulator's reports. With `faulty` off, each is its own corrected twin.
// A comment of the form [name] marks the line that the report must point at.

#include "kernels/lib/arch/arch.cuh"
#include "tests/sim/specimen.cuh"

namespace raddle::detail::specimens {

using namespace arch;
using Word = Vector<u32, 4>;

/// Everything at the start of a specimen. One stage holds the input: 64 rows of 64 bf16, swizzled by 128 bytes.
struct Specimen {
  const SpecimenParams& params;
  const bool faulty = params.faulty;
  const int thread = thread_index();
  const SharedAddress stage = shared_base();
  const SharedAddress full = stage + kStageBytes;
  const SharedAddress own_word = stage + 4 * static_cast<u32>(thread);
  float sums[32] = {};

  void init_barrier(int arrivals = 1) const {
    if (thread == 0) mbarrier_init(full, arrivals);
    fence_mbarrier_init();
    sync_block();
  }

  void start_load() const {
    if (thread != 0) return;
    mbarrier_arrive_expecting(full, kStageBytes);
    tma_load(stage, params.input_map, full, 0, 0, 0, cache_policy(false));  // [load]
  }

  void fill_stage() const {
    init_barrier();
    start_load();
    mbarrier_wait(full, 0);
  }

  void store_stage() const {
    for (u32 at = 16 * static_cast<u32>(thread); at < kStageBytes; at += 16 * kWarpgroupSize) {
      store_shared(stage + at, Word{{kOnes, kOnes, kOnes, kOnes}});  // [fill]
    }
  }

  u64 descriptor() const { return u64{1} << 62 | u64{1024 >> 4} << 32 | stage >> 4; }

  /// The stage's first 16 columns times their transpose.
  void multiply() {
    wgmma<DType::bf16, 64, false, false>(sums, descriptor(), descriptor(), true);  // [wgmma]
    wgmma_commit();
  }

  static void sync_cluster() {
    cluster_arrive();
    cluster_wait();
  }

  void put(u32 value) const { store_global(params.output + thread, value); }

  void read_past_the_end() const {
    put(load_global(params.input + kInputRows * kInputPitch - (faulty ? 0 : kInputPitch)));  // [read_past_the_end]
  }

  void read_row_padding() const {
    put(load_global(params.input + kInputWords - (faulty ? 0 : 1)));  // [read_row_padding]
  }

  void write_an_input() const {
    store_global(faulty ? const_cast<u32*>(params.input) : params.output, kOnes);  // [write_an_input]
  }

  void misalign_global() const {
    put(load_global(reinterpret_cast<const Word*>(params.input + (faulty ? 2 : 4)))[0]);  // [misalign_global]
  }

  void leave_shared_memory() const {
    store_shared(stage + kSharedBytes - (faulty ? 0 : 4), kOnes);  // [leave_shared_memory]
  }

  void misalign_shared() const {
    store_shared(stage + (faulty ? 8 : 16), Word{});  // [misalign_shared]
  }

  void read_unwritten() const {
    store_shared<u16>(own_word, 1);
    if (!faulty) store_shared<u16>(own_word + 2, 1);
    put(load_shared<u32>(own_word));  // [read_unwritten]
  }

  /// The prologue of a multistage pipeline, which starts the first stages before it looks at K.
  void load_when_k_is_zero() const {
    const int steps = params.k / 8;
    for (int step = 0; step < 2; ++step) {
      const SharedAddress target = stage + 16 * static_cast<u32>(step * kWarpgroupSize + thread);
      const int bytes = faulty || step < steps ? 16 : 0;
      copy_async(target, params.empty + 4 * step, bytes);  // [load_when_k_is_zero]
      commit_copies();
    }
    wait_for_copies<0>();
  }

  void skip_copy_wait() const {
    const SharedAddress target = stage + 16 * static_cast<u32>(thread);
    copy_async(target, params.input, 16);  // [copy]
    commit_copies();
    if (faulty) {
      wait_for_copies<1>();
    } else {
      wait_for_copies<0>();
    }
    put(load_shared<u32>(target));  // [skip_copy_wait]
  }

  void skip_tma_wait() const {
    init_barrier();
    start_load();
    sync_block();
    if (!faulty) mbarrier_wait(full, 0);
    put(load_shared<u32>(own_word));  // [skip_tma_wait]
    mbarrier_wait(full, 0);
  }

  void refill_too_early() {
    fill_stage();
    wgmma_fence();
    multiply();
    if (!faulty) wgmma_wait<0>();
    sync_block();
    start_load();
    wgmma_wait<0>();
    mbarrier_wait(full, 1);
  }

  void reuse_store_buffer() const {
    fill_stage();
    if (thread != 0) return;
    tma_store(params.output_map, stage, 0, 0, 0);  // [store]
    commit_tma_stores();
    if (!faulty) wait_for_tma_reads<0>();
    store_shared(stage, kOnes);  // [reuse_store_buffer]
    wait_for_tma_reads<0>();
  }

  void skip_proxy_fence() {
    store_stage();
    if (!faulty) fence_async_proxy();
    sync_block();
    wgmma_fence();
    multiply();
    wgmma_wait<0>();
  }

  void exit_while_storing() const {
    fill_stage();
    if (thread != 0) return;
    tma_store(params.output_map, stage, 0, 0, 0);  // [exit_while_storing]
    commit_tma_stores();
    if (!faulty) wait_for_tma_reads<0>();
  }

  void exit_while_loading() const {
    init_barrier();
    start_load();
    if (!faulty) mbarrier_wait(full, 0);
  }

  void misalign_box() const {
    tma_prefetch(params.input_map, faulty ? 4 : 8, 0, 0);  // [misalign_box]
  }

  void expect_too_many_arrivals() const {
    init_barrier(faulty ? 2 : 1);
    start_load();
    mbarrier_wait(full, 0);  // [expect_too_many_arrivals]
  }

  void skip_named_barrier() const {
    if (thread < 64 || !faulty) sync_threads(3, kWarpgroupSize);  // [skip_named_barrier]
  }

  /// The twin's waiter is the last to take a ticket, so all that it waits for are running or done.
  void wait_for_a_later_block() const {
    if (thread != 0) return;
    const auto blocks = static_cast<u64>(block_count());
    const bool last = atomic_add(params.counters, 1) == blocks - 1;
    atomic_add_release(params.counters + 1, 1);
    if (last || faulty) wait_until_equal(params.counters + 1, blocks);  // [wait_for_a_later_block]
  }

  void take_too_many_registers() const {
    if (thread >= kWarpgroupSize) return shrink_registers<136>();  // two warpgroups, from 168
    if (!faulty) return grow_registers<232>();
    grow_registers<240>();  // [take_too_many_registers]
  }

  void exit_before_peer() const {
    store_shared(stage + 16 * static_cast<u32>(thread), Word{});
    sync_cluster();
    put(load_shared_at<Word>(stage, cluster_rank() ^ 1)[0]);  // [exit_before_peer]
    if (!faulty) sync_cluster();
  }

  void arrive_before_init() const {
    init_barrier();
    if (!faulty) sync_cluster();
    if (thread == 0) mbarrier_arrive_at(full, cluster_rank() ^ 1);  // [arrive_before_init]
    sync_cluster();
  }

  void touch_accumulator() {
    fill_stage();
    wgmma_fence();
    multiply();
    if (faulty) sums[5] *= 2;
    wgmma_wait<0>();  // [touch_accumulator]
    sums[5] *= 2;
  }

  void touch_fragment() {
    fill_stage();
    Word fragment{kOnes, kOnes, kOnes, kOnes};
    wgmma_fence();
    wgmma_from_registers<DType::bf16, 64>(sums, fragment, descriptor());  // [wgmma_from_registers]
    wgmma_commit();
    if (faulty) fragment[2] = 0;
    wgmma_wait<0>();  // [touch_fragment]
  }

  void skip_wgmma_fence() {
    fill_stage();
    for (int batch = 0; batch < 2; ++batch) {
      if (batch == 0 || !faulty) wgmma_fence();
      multiply();
      wgmma_wait<0>();
      sums[0] += 1;
    }
  }

  void skip_grid_wait() const {
    if (!faulty) wait_for_prior_grid();
    put(load_global(params.input));  // [skip_grid_wait]
  }

  void diverge() const {
    if (faulty && thread % 2 == 0) return sync_block();
    put(static_cast<u32>(shuffle(thread, 1)));  // [diverge]
  }

  void use_hopper_on_ampere() const {
    if (faulty) fence_async_proxy();  // [use_hopper_on_ampere]
  }

  // These break no rule that is reported, but their answers show it.

  void read_sums_early() {
    fill_stage();
    wgmma_fence();
    multiply();
    if (!faulty) wgmma_wait<0>();
    put(__builtin_bit_cast(u32, sums[0]));
    wgmma_wait<0>();
  }

  void skip_block_barrier() const {
    store_shared(own_word, 0U);
    sync_block();
    store_shared(own_word, kOnes);
    if (!faulty) sync_block();
    put(load_shared<u32>(stage + 4 * static_cast<u32>(thread ^ kWarpSize)));
  }

  void use_undefined() const {
    leave_undefined(stage + 16 * static_cast<u32>(thread), 16);
    sync_block();
    if (!faulty) store_shared(own_word, kOnes);
    put(load_shared<u32>(own_word));
  }

  /// Not a fault: lists the threads in the order in which they ran.
  void take_tickets() const {
    store_global(params.output + atomic_add(params.counters, 1), static_cast<u32>(block_index() << 16 | thread));
  }
};

RADDLE_KERNEL(specimens, SpecimenParams, 384, 1) {
  Specimen specimen{params};
  switch (params.which) {
#define RADDLE_RUN(name) \
  case Which::name:      \
    return specimen.name();
    RADDLE_EACH_SPECIMEN(RADDLE_RUN)
#undef RADDLE_RUN
  }
}

}  // namespace raddle::detail::specimens
