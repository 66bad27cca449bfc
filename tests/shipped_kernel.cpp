// Built against an installed copy, whose shipped kernel it must find without NVRTC.
#include "raddle/raddle.hpp"
#include "src/backend/cuda/backend.hpp"
#include "src/backend/cuda/compiler.hpp"

int main() {
  namespace cuda = raddle::detail::cuda;
  return cuda::compile(cuda::cluster_probe(90)).cubin.starts_with("\177ELF") ? 0 : 1;
}
