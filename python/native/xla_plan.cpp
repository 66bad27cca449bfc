// Plans a custom call while JAX traces or lowers it. A handler's errors would reach Python late and all as one type,
// and XLA must know the workspace's size to allocate it with the program's other buffers.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "python/native/module.hpp"
#include "python/native/xla_call.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::python {
namespace {

using Described = std::tuple<std::string, std::vector<std::int64_t>>;  // a type's name and a shape
using Integers = std::vector<std::int32_t>;
using Attributes = std::map<std::string, std::variant<std::int32_t, double, std::string, Integers>>;

class DescribedCall final : public XlaCall {
 public:
  DescribedCall(std::vector<Described> inputs, std::vector<Described> results, Attributes attributes, Device device)
      : inputs_(std::move(inputs)), results_(std::move(results)), attributes_(std::move(attributes)), device_(device) {}

  [[nodiscard]] View input_at(std::size_t index) const override { return view(inputs_.at(index), index); }
  [[nodiscard]] View result_at(std::size_t index) const override {
    return view(results_.at(index), inputs_.size() + index);
  }
  [[nodiscard]] std::optional<std::int32_t> integer(const std::string& name) const override {
    return find<std::int32_t>(name);
  }
  [[nodiscard]] std::optional<double> number(const std::string& name) const override { return find<double>(name); }
  [[nodiscard]] std::optional<std::string> text(const std::string& name) const override {
    return find<std::string>(name);
  }
  [[nodiscard]] Integers integers(const std::string& name) const override {
    return find<Integers>(name).value_or(Integers{});
  }

 private:
  template <class T>
  [[nodiscard]] std::optional<T> find(const std::string& name) const {
    const auto found = attributes_.find(name);
    return found == attributes_.end() ? std::nullopt : std::optional(std::get<T>(found->second));
  }

  /// Planning reads no memory, so the address need only be aligned like XLA's, and far from the other buffers'.
  [[nodiscard]] View view(const Described& buffer, std::size_t slot) const {
    const auto& [name, shape] = buffer;
    const std::optional<DType> type = parse_name<DType>(name);
    if (!type) throw Error(Error::Kind::unsupported_type, "raddle does not know the type '" + name + "'");
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return packed(reinterpret_cast<void*>((slot + 1) << 52), *type, shape, device_);
  }

  std::vector<Described> inputs_;
  std::vector<Described> results_;
  Attributes attributes_;
  Device device_;
};

std::size_t plan(const std::string& target, std::vector<Described> inputs, std::vector<Described> results,
                 Attributes attributes, const std::string& platform, int index) {
  const bool is_known = !platform.empty();
  // The cpu back end refuses an expression, which the GPU that is chosen later would take.
  Device device = attributes.contains("expression") ? Device::sim() : Device::cpu();
  if (is_known) device = platform == "cuda" ? Device::cuda(index) : host_device();
  const DescribedCall call(std::move(inputs), std::move(results), std::move(attributes), device);
  Options options = call.options();
  if (!is_known) options.kernel.clear();

  const nb::gil_scoped_release released;
  return target == "raddle_quantize" ? XlaQuantize(call).plan(options) : XlaGemm(call).plan(options, is_known);
}

}  // namespace

void bind_xla_plan(nb::module_& module) { module.def("xla_plan", plan); }

}  // namespace raddle::detail::python
