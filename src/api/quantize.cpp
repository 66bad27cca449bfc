#include "raddle/quantize.hpp"

#include <array>

#include "src/api/run_routine.hpp"
#include "src/cpu/quantize.hpp"

namespace raddle {
namespace {

void run(const ConstView& x, const Groups* groups, std::span<const Quantized> outputs, const Options& options) {
  detail::refusing_as("quantize", [&] {
    const detail::Quantization call = detail::validate_quantize(x, groups, outputs);
    detail::run_routine(
        call.memory, options, [&](const detail::Gpu& gpu) { return plan_quantize(call, options.sm_limit, gpu); },
        [&] { detail::cpu::run(call); });
  });
}

}  // namespace

void quantize(const ConstView& x, const Quantized& out, const Options& options) { run(x, nullptr, {&out, 1}, options); }

void quantize_both(const ConstView& x, const Quantized& first, const Quantized& second, const Options& options) {
  run(x, nullptr, std::array{first, second}, options);
}

void grouped_quantize(const ConstView& x, const Groups& groups, const Quantized& out, const Options& options) {
  run(x, &groups, {&out, 1}, options);
}

void grouped_quantize_both(const ConstView& x, const Groups& groups, const Quantized& first, const Quantized& second,
                           const Options& options) {
  run(x, &groups, std::array{first, second}, options);
}

}  // namespace raddle
