// raddle._native. Its functions are described in raddle/_native.pyi.
#include "python/native/module.hpp"

#include <nanobind/stl/string.h>

#include <atomic>

#include "python/native/fields.hpp"
#include "raddle/error.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::python {
namespace {

std::atomic<bool> simulates = false;

PyObject* exception_for(Error::Kind kind) {
  switch (kind) {
    case Error::Kind::invalid_argument:
    case Error::Kind::no_kernel:
      return PyExc_ValueError;
    case Error::Kind::unsupported_type:
      return PyExc_TypeError;
    case Error::Kind::out_of_memory:
      return PyExc_MemoryError;
    case Error::Kind::unavailable:
    case Error::Kind::failed:
      break;
  }
  return PyExc_RuntimeError;
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyErr_SetString(exception_for(error.kind()), error.what());
  }
}

}  // namespace

Device host_device() { return simulates ? Device::sim() : Device::cpu(); }

Options options_from(nb::handle fields) {
  Options options;
  options.batch_invariant = field<"batch_invariant", bool>(fields);
  options.sm_limit = field<"sm_limit", int>(fields);
  options.kernel = field<"kernel", std::string>(fields);
  options.allow_tf32 = field<"allow_tf32", bool>(fields);
  return options;
}

std::optional<Activation> activation_from(nb::handle name) {
  if (name.is_none()) return Activation::none;
  std::string text;
  if (!nb::try_cast(name, text) || text == name_of(Activation::none)) return std::nullopt;
  return parse_name<Activation>(text);
}

}  // namespace raddle::detail::python

NB_MODULE(_native, module) {
  using namespace raddle::detail;
  nanobind::register_exception_translator(python::translate);
  module.attr("version") = RADDLE_VERSION;
  module.def("add_nvrtc_folder", cuda::add_nvrtc_folder);
  module.def("nvrtc_path", [] { return cuda::nvrtc().path; });
  module.def("simulate", [](bool wanted) { python::simulates = wanted; });
  python::bind_torch_tensors(module);
  python::bind_torch_shortcuts(module);
  python::bind_torch_gemm(module);
  python::bind_torch_moves(module);
  python::bind_torch_mlp(module);
  python::bind_torch_moe(module);
  python::bind_torch_packed(module);
  python::bind_torch_loss(module);
  python::bind_torch_kernel(module);
  python::bind_warm(module);
#ifdef RADDLE_WITH_XLA
  python::bind_xla(module);
#endif
}
