// Compiling ahead, for raddle.torch.warm.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/native/module.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::python {
namespace {

/// Without an index, a typical card of sm_90.
const Gpu& gpu_at(std::optional<int> index) { return index ? cuda::gpu(*index) : reference_gpu(90); }

void add_calls(KernelSet& kernels, nb::handle make_calls, std::optional<int> index, bool for_any_tokens) {
  const DryRun dry(&gpu_at(index));
  make_calls();
  const nb::gil_scoped_release released;
  if (for_any_tokens) return kernels.add_for_any_tokens(dry.plans());
  for (const auto& plan : dry.plans()) kernels.add(*plan);
}

std::vector<std::string> names_in(const KernelSet& kernels) {
  std::vector<std::string> names;
  for (const Kernel* kernel : kernels.kernels()) names.push_back(kernel->source.name);
  return names;
}

std::size_t compile_all(const KernelSet& kernels, nb::handle show) {
  const CallName name("warm");
  const nb::gil_scoped_release released;
  return cuda::warm(kernels.sources(), [show](std::size_t done, std::size_t total) {
    const nb::gil_scoped_acquire gil;
    show(done, total);
  });
}

}  // namespace

void bind_warm(nb::module_& module) {
  nb::class_<KernelSet>(module, "KernelSet")
      .def(nb::init())
      .def("add_calls", add_calls, nb::arg(), nb::arg().none(), nb::arg("for_any_tokens"))
      .def("names", names_in)
      .def("compile", compile_all);
}

}  // namespace raddle::detail::python
