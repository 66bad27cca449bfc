#include "src/backend/sim/backend.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "raddle/error.hpp"
#include "src/backend/sim/kernel.hpp"
#include "src/backend/sim/tensor_map.hpp"
#include "src/core/registry.hpp"
#include "src/jit/shared_library.hpp"

namespace raddle::detail::sim {
namespace {

constexpr int kSms = 6;

thread_local std::optional<std::uint64_t> next_seed;

std::uint64_t first_seed() {
  const std::string text = environment("RADDLE_SIM_SEED");
  std::uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (!text.empty() && (error != std::errc() || end != text.data() + text.size())) {
    throw Error(Error::Kind::invalid_argument,
                fmt::format("sim: RADDLE_SIM_SEED is '{}', but it must be a whole number from 0 to 2^64 - 1", text));
  }
  return seed;
}

/// A few SMs of a real card, with their share of its bandwidth.
Gpu slice_of(Gpu card) {
  card.name = fmt::format("simulated sm_{}", card.arch);
  card.l2_bytes = card.l2_bytes * kSms / card.sms;
  card.dram_bytes_per_second = card.dram_bytes_per_second * kSms / card.sms;
  card.sms = kSms;
  for (std::size_t size = 1; size < card.clusters.size(); ++size) {
    card.clusters[size] = std::min(card.clusters[size], kSms / static_cast<int>(size));
  }
  return card;
}

std::vector<Allowance> allowances(const Plan& plan, const detail::Launch& launch, const Arguments& arguments) {
  std::vector<Allowance> memory;
  for (const auto& [place, axes, access] : launch.uses) {
    const std::byte* const address = arguments.address_of(place);
    if (address == nullptr) continue;
    const auto operand = std::ranges::find(plan.operands, place.slot, &Operand::slot);
    memory.emplace_back(
        operand != plan.operands.end() ? operand->name : fmt::format("the workspace at {}", place.offset), address,
        axes, access);
  }
  if (!launch.indirect_uses) return memory;
  for (const auto& [name, address, axes, access] : launch.indirect_uses(arguments)) {
    memory.emplace_back(name, address, axes, access);
  }
  return memory;
}

}  // namespace

const Gpu& gpu(int arch) {
  static auto& gpus = *new Registry<int, Gpu>;
  return gpus.find_or_make(arch, [arch] { return slice_of(reference_gpu(arch)); });
}

void run(const Plan& plan, const Arguments& arguments) {
  const std::uint64_t seed = take_seed();
  for (const detail::Launch& launch : plan.launches) {
    const BoundParams params(launch, arguments, encode_tensor_map);
    run_kernel(launch.kernel->source,
               {plan.gpu, launch.shape, params.get(), launch.params.size(), allowances(plan, launch, arguments), seed});
  }
}

std::uint64_t take_seed() {
  const std::uint64_t seed = next_seed ? *next_seed : first_seed();
  next_seed = seed + 1;
  return seed;
}

void set_seed(std::uint64_t seed) { next_seed = seed; }

}  // namespace raddle::detail::sim
