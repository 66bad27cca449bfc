// The instructions, in one file for each family, and what the families need of each other.
#pragma once

#include "src/backend/sim/machine.hpp"

namespace raddle::detail::sim {

/// Each fills in its family's entries.
void install_thread_instructions(Hardware& hardware);
void install_barrier_instructions(Hardware& hardware);
void install_memory_instructions(Hardware& hardware);
void install_matrix_instructions(Hardware& hardware);
void install_tma_instructions(Hardware& hardware);
void install_wgmma_instructions(Hardware& hardware);
void install_cuda_memory(Language& language);
void install_cuda_threads(Language& language);

/// Waits at barrier 0 for the block's threads that have not exited.
void meet_block(Thread& thread);

/// Throws a Fault unless mbarrier_init() made one there and nothing has overwritten it.
Mbarrier& mbarrier_at(Block& block, SharedAddress address);
void deliver_bytes(Mbarrier& barrier, int bytes);

void check_alignment(const void* address, int bytes);

/// The launch's allowances. Throws a Fault if the thread may not touch global memory yet.
const std::vector<Allowance>& global_memory(const Thread& thread);

/// What a thread's exit means to each family.
void finish_copies(Thread& thread);
void leave_barriers(Thread& thread);
void leave_watch(Thread& thread);
void check_tma_at_exit(const Thread& thread);
void check_wgmma_at_exit(const Thread& thread);

std::string describe_deadlock(const Grid& grid);

}  // namespace raddle::detail::sim
