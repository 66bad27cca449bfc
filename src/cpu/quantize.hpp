#pragma once

#include "src/plan/quantize.hpp"

namespace raddle::detail::cpu {

void run(const Quantization& call);

}  // namespace raddle::detail::cpu
