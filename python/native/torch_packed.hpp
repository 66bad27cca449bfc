// Packed weights among PyTorch's tensors.
#pragma once

#include "python/native/torch_tensors.hpp"

namespace raddle::detail::python {

/// `data` is the bytes of a weight whose layout is a raddle.torch._packed.layout.Layout.
PackedWeight packed_of(nb::handle data, nb::handle layout, Name name);

/// A layer's weight, as one of the two that the C++ API takes. An empty layout is that of a plain tensor.
template <FieldName kName, FieldName kLayout>
void read_weight(nb::handle call, ConstView& view, std::optional<PackedWeight>& packed) {
  const nb::object layout = field<kLayout>(call);
  if (nb::len(layout) == 0) {
    view = view_in<kName>(call).value();
  } else {
    packed = packed_of(field<kName>(call), layout, kName.text);
  }
}

}  // namespace raddle::detail::python
