#include "python/native/torch_tensors.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>

#include "raddle/error.hpp"

namespace raddle::detail::python {
namespace {

using Code = nb::dlpack::dtype_code;

/// The binary layout of DLPackExchangeAPI, version 1. nanobind declares the tensor but not this table.
struct ExchangeTable {
  std::uint32_t major;
  std::uint32_t minor;
  const ExchangeTable* older;
  std::array<void*, 3> functions_on_owning_tensors;
  int (*borrow)(void* object, nb::dlpack::dltensor* tensor);
  int (*current_stream)(std::int32_t device_type, std::int32_t device_index, void** stream);
};

struct ElementType {
  DType type;
  Code code;
  const char* torch_name;
};

// DLPack's codes for fp8, which older releases of nanobind do not name.
constexpr std::uint8_t kE4m3 = 10;
constexpr std::uint8_t kE5m2 = 12;

constexpr std::array<ElementType, 9> kElementTypes{{{DType::f16, Code::Float, "float16"},
                                                    {DType::bf16, Code::Bfloat, "bfloat16"},
                                                    {DType::f32, Code::Float, "float32"},
                                                    {DType::i8, Code::Int, "int8"},
                                                    {DType::i32, Code::Int, "int32"},
                                                    {DType::i64, Code::Int, "int64"},
                                                    {DType::e4m3, Code{kE4m3}, "float8_e4m3fn"},
                                                    {DType::e5m2, Code{kE5m2}, "float8_e5m2"},
                                                    {DType::f64, Code::Float, "float64"}}};

/// Looked up once, and kept until the process ends.
struct Torch {
  const ExchangeTable* table = nullptr;
  nb::handle tensor, parameter, is_grad_enabled, is_neg, requires_grad_name;
  nb::handle empty_on_cpu, empty_on_gpu, current_gpu;   // each may be None
  std::array<nb::handle, kElementTypes.size()> dtypes;  // by DType
} torch;

nb::handle keep(nb::object object) { return object.release(); }

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

void attach(nb::handle module, nb::handle empty_on_cpu, nb::handle empty_on_gpu, nb::handle current_gpu) {
  const nb::object tensor = module.attr("Tensor");
  const nb::object capsule = tensor.attr("__dlpack_c_exchange_api__");
  const auto* table = static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (table == nullptr) throw nb::python_error();
  while (table != nullptr && table->major != 1) table = table->older;
  if (table == nullptr || table->borrow == nullptr) {
    throw Error(Error::Kind::unavailable, "this PyTorch does not lend its tensors by DLPack 1: upgrade raddle");
  }
  torch.tensor = keep(tensor);
  torch.parameter = keep(module.attr("nn").attr("Parameter"));
  torch.is_grad_enabled = keep(module.attr("is_grad_enabled"));
  torch.is_neg = keep(tensor.attr("is_neg"));
  torch.requires_grad_name = keep(checked(PyUnicode_InternFromString("requires_grad")));
  torch.empty_on_cpu = empty_on_cpu.inc_ref();
  torch.empty_on_gpu = empty_on_gpu.inc_ref();
  torch.current_gpu = current_gpu.inc_ref();
  for (const ElementType& element : kElementTypes) {
    torch.dtypes.at(static_cast<std::size_t>(element.type)) = keep(module.attr(element.torch_name));
  }
  torch.table = table;
}

std::optional<DType> type_of(nb::dlpack::dtype given) {
  for (const auto& [type, code, name] : kElementTypes) {
    if (given.code == static_cast<std::uint8_t>(code) && given.bits == 8 * size_of(type) && given.lanes == 1)
      return type;
  }
  return std::nullopt;
}

/// Autograd's zeros have no memory, nor has a tensor whose storage was resized to 0, as FSDP does between uses. The
/// address of such a view is its offset from null. Real ones are seldom so low, which spares most calls the question.
bool lacks_memory(nb::handle tensor, const void* data, DType type) {
  constexpr std::uintptr_t kLargestStorage = std::uintptr_t{1} << 40;
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  if (address >= kLargestStorage) return false;
  const auto element_bytes = static_cast<std::uintptr_t>(size_of(type));
  return address == 0 || address == nb::cast<std::uintptr_t>(tensor.attr("storage_offset")()) * element_bytes;
}

bool is_true(const nb::object& flag) { return flag.ptr() == Py_True; }

nb::object tuple_of(std::span<const std::int64_t> numbers) {
  nb::object tuple = checked(PyTuple_New(static_cast<Py_ssize_t>(numbers.size())));
  Py_ssize_t index = 0;
  for (const std::int64_t number : numbers) PyTuple_SetItem(tuple.ptr(), index++, nb::int_(number).release().ptr());
  return tuple;
}

/// The function that allocates on `device` without the dispatcher, or None.
nb::handle quick_empty(Device device) {
  if (device.kind != Device::Kind::cuda) return torch.empty_on_cpu;
  const bool is_current = !torch.current_gpu.is_none() && nb::cast<int>(torch.current_gpu()) == device.index;
  return is_current ? torch.empty_on_gpu : nb::handle(Py_None);
}

}  // namespace

std::optional<View> borrow(nb::handle tensor) {
  if (torch.table == nullptr) throw Error(Error::Kind::failed, "raddle.torch has not been imported");
  nb::dlpack::dltensor lent;
  if (torch.table->borrow(tensor.ptr(), &lent) != 0) {
    PyErr_Clear();  // it is sparse, or on the meta device, or wraps another tensor
    return std::nullopt;
  }
  const std::optional<DType> type = type_of(lent.dtype);
  const bool on_gpu = lent.device.device_type == nb::device::cuda::value;
  if (!type || lent.ndim > kMaxRank || (!on_gpu && lent.device.device_type != nb::device::cpu::value)) {
    return std::nullopt;
  }
  const std::span shape(lent.shape, static_cast<std::size_t>(lent.ndim));
  const bool empty = std::find(shape.begin(), shape.end(), 0) != shape.end();
  std::byte* const data = static_cast<std::byte*>(lent.data) + lent.byte_offset;
  if (!empty && lacks_memory(tensor, data, *type)) return std::nullopt;
  return View(data, *type, shape, {lent.strides, shape.size()},
              on_gpu ? Device::cuda(lent.device.device_id) : host_device());
}

View view_of(nb::handle tensor, Name name) {
  if (!nb::isinstance(tensor, torch.tensor)) refuse<Error::Kind::unsupported_type>("{} must be a tensor", name);
  if (const std::optional<View> view = borrow(tensor)) return *view;
  if (nb::cast<std::size_t>(tensor.attr("untyped_storage")().attr("nbytes")()) == 0) {
    refuse("{}'s storage has been freed, but it must hold the tensor's elements", name);
  }
  refuse("{} has a type or a layout that raddle's operators do not take; call the function of raddle.torch instead",
         name);
}

std::optional<View> PlainTensors::read(nb::handle tensor) {
  const nb::handle type = tensor.type();
  if (!type.is(torch.tensor) && !type.is(torch.parameter)) return std::nullopt;
  requires_grad_ = requires_grad_ || is_true(nb::getattr(tensor, torch.requires_grad_name));
  return is_true(torch.is_neg(tensor)) ? std::nullopt : borrow(tensor);
}

bool PlainTensors::needs_autograd() const { return requires_grad_ && is_true(torch.is_grad_enabled()); }

View result_of(const View& a, const View& b, const std::optional<Groups>& groups, DType type) {
  const auto from_end = [](const View& view, int axis) {
    return axis > view.rank ? 1 : view.shape[static_cast<std::size_t>(view.rank - axis)];
  };
  const std::int64_t count = groups ? groups->numbers.shape[0] : from_end(from_end(a, 3) == 1 ? b : a, 3);
  const bool is_batch = groups ? a.rank == b.rank : a.rank > 2 || b.rank > 2;
  return is_batch ? View(nullptr, type, {count, from_end(a, 2), from_end(b, 1)}, {0, 0, 0}, a.device)
                  : row_major<void>(nullptr, type, from_end(a, 2), from_end(b, 1), a.device);
}

nb::object new_result(nb::handle like, const View& result, bool is_masked) {
  nb::object tensor =
      new_tensor(like, result.device, std::span(result.shape).first(std::size_t(result.rank)), result.dtype);
  if (is_masked) tensor.attr("zero_")();
  return tensor;
}

std::optional<DType> dtype_from(nb::handle type) {
  for (std::size_t index = 0; index < torch.dtypes.size(); ++index) {
    if (type.is(torch.dtypes[index])) return static_cast<DType>(index);
  }
  return std::nullopt;
}

// Not DLPack's allocator: PyTorch treats what comes back from it as foreign memory, and record_stream() ignores that.
nb::object new_tensor(nb::handle like, Device device, std::span<const std::int64_t> shape, DType type) {
  const nb::handle dtype = torch.dtypes[static_cast<std::size_t>(type)];
  const nb::handle empty = quick_empty(device);
  if (empty.is_none()) return like.attr("new_empty")(tuple_of(shape), nb::arg("dtype") = dtype);
  std::array<std::int64_t, kMaxRank> strides{};
  std::int64_t step = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides.at(axis) = step;
    // PyTorch refuses a size that overflows, whatever its strides.
    if (__builtin_mul_overflow(step, std::max<std::int64_t>(shape[axis], 1), &step)) step = INT64_MAX;
  }
  return empty(tuple_of(shape), tuple_of({strides.data(), shape.size()}), dtype);
}

void* current_stream(Device device) {
  void* stream = nullptr;
  if (device.kind != Device::Kind::cuda) return stream;
  if (torch.table->current_stream(nb::device::cuda::value, device.index, &stream) != 0) throw nb::python_error();
  return stream;
}

TorchOptions::TorchOptions(nb::handle fields, nb::handle like, Device device)
    : options_(options_from(fields)), like_(like), device_(device) {
  if (device.kind != Device::Kind::cuda) return;
  options_.stream = current_stream(device);
  options_.allocator = [this](std::size_t bytes) { return allocate(bytes); };
}

// PyTorch's OutOfMemoryError passes through the library, which has launched nothing yet.
void* TorchOptions::allocate(std::size_t bytes) {
  const nb::gil_scoped_acquire gil;
  scratch_ = new_tensor(like_, device_, std::array{static_cast<std::int64_t>(bytes)}, DType::i8);
  return borrow(scratch_).value().data;
}

void bind_torch_tensors(nb::module_& module) {
  const auto optional = nb::arg().none();
  module.def("attach_torch", attach, nb::arg(), optional, optional, optional);
}

}  // namespace raddle::detail::python
