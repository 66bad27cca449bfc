// A custom call of raddle.jax, and its translation into the library's arguments.
//
// XLA tells a handler no layouts, so raddle.jax demands row-major for every buffer and marks transposes by attributes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "raddle/raddle.hpp"

namespace raddle::detail::python {

/// The buffers and attributes of one call: XLA's while it runs, or Python's description of them while it is traced.
/// An attribute that is absent gives nothing.
class XlaCall {
 public:
  virtual ~XlaCall() = default;

  [[nodiscard]] virtual View input_at(std::size_t index) const = 0;
  [[nodiscard]] virtual View result_at(std::size_t index) const = 0;
  [[nodiscard]] virtual std::optional<std::int32_t> integer(const std::string& name) const = 0;
  [[nodiscard]] virtual std::optional<double> number(const std::string& name) const = 0;
  [[nodiscard]] virtual std::optional<std::string> text(const std::string& name) const = 0;
  [[nodiscard]] virtual std::vector<std::int32_t> integers(const std::string& name) const = 0;

  [[nodiscard]] bool flag(const std::string& name) const { return integer(name).value_or(0) != 0; }
  /// The attribute that has an input's name holds its index.
  [[nodiscard]] std::optional<View> input(const std::string& name) const;
  [[nodiscard]] Options options() const;
};

View packed(void* data, DType type, std::span<const std::int64_t> shape, Device device);

/// Any GEMM: dense or grouped, with scales or an expression.
struct XlaGemm {
  explicit XlaGemm(const XlaCall& call);
  void run(const Options& options) const;
  /// Raises what `run` would, and returns the size of its workspace. With `compiles`, an expression's kernel is
  /// compiled.
  [[nodiscard]] std::size_t plan(const Options& options, bool compiles) const;

  View a, b, d;
  std::optional<Groups> groups;
  Epilogue epilogue;
};

struct XlaQuantize {
  explicit XlaQuantize(const XlaCall& call);
  void run(const Options& options) const;
  [[nodiscard]] std::size_t plan(const Options& options) const;

  View x;
  std::optional<Groups> groups;
  std::vector<Quantized> outputs;
};

/// It needs no workspace.
struct XlaPermute {
  explicit XlaPermute(const XlaCall& call);
  void run(const Options& options) const;

  View source, target;
  std::vector<std::int32_t> axes;
};

}  // namespace raddle::detail::python
