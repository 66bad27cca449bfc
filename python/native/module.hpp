// What the files of raddle._native share.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string_view>

#include "raddle/dtype.hpp"
#include "raddle/options.hpp"
#include "raddle/view.hpp"

namespace raddle::detail::python {

namespace nb = nanobind;

/// What runs arrays in the host's memory: the cpu back end, unless a test has asked for the simulator.
Device host_device();

/// From a raddle._options.Options.
Options options_from(nb::handle fields);

/// From None or a name; nothing for any other value.
std::optional<Activation> activation_from(nb::handle name);

void bind_torch_tensors(nb::module_& module);
void bind_torch_shortcuts(nb::module_& module);
void bind_torch_gemm(nb::module_& module);
void bind_torch_moves(nb::module_& module);
void bind_torch_mlp(nb::module_& module);
void bind_torch_moe(nb::module_& module);
void bind_torch_packed(nb::module_& module);
void bind_torch_loss(nb::module_& module);
void bind_torch_kernel(nb::module_& module);
void bind_warm(nb::module_& module);
void bind_xla(nb::module_& module);
void bind_xla_plan(nb::module_& module);

}  // namespace raddle::detail::python
