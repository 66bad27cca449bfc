// Looks tickets up in the table of groups.
#pragma once

#include "kernels/lib/arch/arch.cuh"
#include "kernels/lib/schedule/group_table.cuh"

namespace raddle::detail {

/// The last entry that starts at or before `ticket`. Each round has seven loads in flight, since every round waits for
/// L2.
RADDLE_DEVICE GroupEntry find_entry(const GroupTable& table, u32 ticket) {
  int stride = 1;
  while (stride * 8 < table.entry_count) stride *= 8;
  int low = 0;
  RADDLE_NO_UNROLL
  for (; stride > 0; stride /= 8) {
    int passed = 0;
    RADDLE_UNROLL
    for (int i = 1; i < 8; ++i) {
      const int probe = min(low + i * stride, table.entry_count - 1);
      passed += arch::load_global(&table.entries[probe].first_ticket) <= ticket ? 1 : 0;
    }
    low = min(low + passed * stride, table.entry_count - 1);
  }
  return arch::load_global(table.entries + low);
}

/// In a table with a ticket for each block of the padded groups: the entry, from where block `index` begins. Past the
/// last group it is empty.
RADDLE_DEVICE GroupEntry find_block(const GroupTable& blocks, u32 index) {
  GroupEntry entry = find_entry(blocks, index);
  if (entry.group != kEndOfTable) entry.begin += (index - entry.first_ticket) * kScaleBlock;
  return entry;
}

}  // namespace raddle::detail
