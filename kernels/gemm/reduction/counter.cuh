// The counter at which the sharers of a tile meet. It needs no zeroing, so a split costs no extra launch and the
// workspace may hold anything.
#pragma once

#include "kernels/lib/base.cuh"

namespace raddle::detail {

/// Two counts, coded so that both still advance by a plain atomic addition: the sharers that have taken a ticket, and
/// those that have delivered their accumulators. Among n sharers only about n^2 / 2 of the 2^64 words are valid, and
/// they are scattered, so that foreign data, or an old counter with some bytes overwritten, is recognised and replaced.
///
/// In memory, each word is offset by a key that the process draws at random. So no data is more likely than any other
/// to pass for a counter in use: the odds are under n^2 in 2^63.
struct CounterCode {
  static constexpr u64 kIdle = 0x7fa3'c59d'ffb1'6e27;  // two NaNs, as f32
  static constexpr u64 kTicket = 0x9e37'79b9'7f4a'7c15;
  static constexpr u64 kTicketInverse = 0xf1de'83e1'9937'733d;
  static constexpr u64 kDelivery = kTicket << 16;
  static constexpr int kMaxSharers = 0xffff;
  static constexpr int kInvalid = -1;
  static_assert(kTicket * kTicketInverse == 1);

  static constexpr u64 word(int tickets, int deliveries) {
    return kIdle + static_cast<u64>(tickets) * kTicket + static_cast<u64>(deliveries) * kDelivery;
  }

  /// The tickets that `word` says are taken, as seen by a sharer that has none yet, or kInvalid.
  static constexpr int tickets(u64 word, int sharers) {
    const u64 counts = (word - kIdle) * kTicketInverse;
    const u64 taken = counts & kMaxSharers;
    return taken < static_cast<u64>(sharers) && counts >> 16 <= taken ? static_cast<int>(taken) : kInvalid;
  }
};

}  // namespace raddle::detail
