// Copies between strided layouts of up to 8 axes. Every bit is kept, so a DType may stand for any type of its size.
#pragma once

#include <span>

#include "raddle/options.hpp"
#include "raddle/view.hpp"

namespace raddle {

/// The two have one shape and type, any strides, and share no byte. Every bit is kept, so a DType may stand for any
/// type of its size. A tile of the kernel spans the fastest axis of each view, so very short ones leave most of it
/// idle. Of the options, only `stream`, `sm_limit` and `arch` count.
void copy(const ConstView& source, const View& target, const Options& options = {});

/// The target has the source's last two axes exchanged.
void transpose(const ConstView& source, const View& target, const Options& options = {});

/// Axis i of the target is axis `axes[i]` of the source.
void permute(const ConstView& source, std::span<const int> axes, const View& target, const Options& options = {});

}  // namespace raddle
