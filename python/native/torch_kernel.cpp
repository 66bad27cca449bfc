// Users' kernels on PyTorch's tensors. raddle.torch._kernel has checked the types of the arguments.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/native/torch_tensors.hpp"

namespace raddle::detail::python {
namespace {

/// From None, a number, or a raddle.torch._kernel.Memory.
KernelArgument argument_from(nb::handle value) {
  if (value.is_none()) return nullptr;
  if (PyFloat_Check(value.ptr())) return nb::cast<double>(value);
  if (std::int64_t number = 0; nb::try_cast(value, number, false)) return number;
  if (PyLong_Check(value.ptr())) return nb::cast<std::uint64_t>(value);
  const View view = view_of(field<"tensor">(value), "a tensor");
  const nb::object box = field<"box">(value);
  if (!box.is_none()) return TensorMapArgument{view, nb::cast<std::vector<int>>(box), field<"swizzle", int>(value)};
  if (!field<"stands_in", bool>(value)) return view;
  using As = ReinterpretedView::As;
  return ReinterpretedView{view, field<"holds_floats", bool>(value) ? As::floats : As::integers};
}

/// Returns the indices of the arguments that the kernel may have written, the counts of its lines, and its DRAM bytes.
nb::tuple launch_kernel(UserKernel& kernel, std::array<int, 3> grid, std::array<int, 3> block, int cluster,
                        int shared_bytes, const nb::list& values, std::optional<std::pair<int, std::int64_t>> cache) {
  std::vector<KernelArgument> arguments;
  Options options;
  for (const nb::handle value : values) {
    arguments.push_back(argument_from(value));
    if (value.is_none() || is_number(value)) continue;
    options.stream = current_stream(view_of(field<"tensor">(value), "a tensor").device);
  }
  const KernelLaunch launch{{grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, cluster, shared_bytes};
  const auto counting = cache ? std::optional(CacheModel{cache->first, cache->second}) : std::nullopt;
  const UserKernel::Outcome outcome = [&] {
    const nb::gil_scoped_release released;
    return kernel.run(launch, arguments, counting, options);
  }();
  nb::list lines;
  for (const auto& [file, line, wavefronts, conflicts, requests, sectors] : outcome.counts.lines) {
    lines.append(nb::make_tuple(file, line, wavefronts, conflicts, requests, sectors));
  }
  return nb::make_tuple(outcome.written, lines, outcome.counts.dram_read_bytes);
}

}  // namespace

void bind_torch_kernel(nb::module_& module) {
  nb::set_leak_warnings(false);  // a Kernel is often a global, which Python need not destroy as it exits
  const auto given = nb::arg();
  nb::class_<UserKernel>(module, "UserKernel")
      .def(nb::init<std::string, std::string, std::string>())
      .def("launch", launch_kernel, given, given, given, given, given, nb::arg().none());
  module.attr("default_cache_model") = nb::make_tuple(CacheModel().resident_blocks, CacheModel().l2_bytes);
}

}  // namespace raddle::detail::python
