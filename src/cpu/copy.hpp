#pragma once

#include "src/plan/copy.hpp"

namespace raddle::detail::cpu {

void run(const Copy& copy);

}  // namespace raddle::detail::cpu
