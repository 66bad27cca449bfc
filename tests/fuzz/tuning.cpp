#include "src/ops/gemm/planner/tuning.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.hpp"

void fuzz(std::string_view input) {
  using namespace raddle;
  using namespace raddle::detail;
  static const int file = memfd_create("tuning", 0);
  require(ftruncate(file, 0) == 0 && pwrite(file, input.data(), input.size(), 0) >= 0, "the input can be written");

  // Those of the first entry of tests/cli/tuning-v1.json.
  Gpu gpu = reference_gpu(90);
  gpu.name = "Test card";
  const Problem problem{.a = {DType::bf16, 512, 4096, 1, 4096, 1},
                        .b = {DType::bf16, 4096, 256, 1, 1, 4096},
                        .d = {DType::bf16, 512, 256, 1, 256, 1}};
  int warnings = 0;
  const Tuning tuning("/proc/self/fd/" + std::to_string(file), [&warnings](const std::string&) { ++warnings; });
  if (warnings == 0) require(tuning.assembly_for(problem, gpu, {}).choice.has_value(), "any file leaves a plan");
  require(warnings <= 1, "a file gives at most one warning");
}
