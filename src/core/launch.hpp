// One launch of a plan: a kernel, a grid, and parameters that lack only the call's addresses and numbers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "kernels/lib/base.cuh"
#include "src/core/kernel.hpp"
#include "src/core/operand.hpp"

namespace raddle::detail {

struct LaunchShape {
  int blocks = 0;
  int cluster = 1;  // blocks in a cluster; 1 launches without clusters
  int threads = 0;
  int shared_bytes = 0;
  bool dependent = false;  // programmatic dependent launch: it may start before the kernel ahead of it has finished
};

/// Half of what TMA takes, which leaves room for a ragged tensor map's stride.
inline constexpr std::int64_t kTmaStrideLimit = std::int64_t{1} << 39;

/// A rank-3 tensor and the box in which TMA moves it, innermost axis first.
struct TensorMapSpec {
  const void* base = nullptr;
  DType dtype = DType::f32;
  bool round_to_tf32 = false;  // loads round f32 to tf32
  std::array<std::uint64_t, 3> extents{};
  std::array<std::uint64_t, 2> stride_bytes{};  // of axes 1 and 2
  std::array<std::uint32_t, 3> box{};
  int swizzle_bytes = 0;  // 32, 64 or 128; 0 for none
  bool ragged = false;    // see kRaggedLines

  friend bool operator==(const TensorMapSpec&, const TensorMapSpec&) = default;
};

enum class Access : unsigned char {
  read,
  read_words,  // also any aligned 16 bytes that hold part of an element and lie between the lowest and highest byte
  read_write,
};

/// Memory that a launch may touch. The simulator allows no other.
struct Use {
  Place place;
  Axes axes;
  Access access = Access::read;
};

/// Likewise, for memory whose address an operand holds.
struct IndirectUse {
  const char* name;
  const void* address;
  Axes axes;
  Access access = Access::read;
};

struct Launch {
  /// What goes into a field of the parameters, `field` bytes from their start.
  struct Binding {
    std::size_t field = 0;
    Place place;
  };
  struct MapBinding {
    std::size_t field = 0;
    Place place;  // the map's base is the multiple of 16 bytes at or below it
    TensorMapSpec spec;
  };

  const Kernel* kernel = nullptr;  // null on the cpu back end, which calls `loops` with the parameters
  LaunchShape shape;
  std::function<void(const void* params)> loops;
  std::string purpose;  // for people

  std::vector<std::byte> params;
  std::vector<Binding> pointers;
  std::vector<Binding> floats;
  std::vector<Binding> doubles;
  std::vector<MapBinding> maps;

  std::vector<Use> uses;
  std::function<std::vector<IndirectUse>(const Arguments&)> indirect_uses;  // it reads the operands, on the host
};

/// A launch's parameters for one run.
class BoundParams {
 public:
  static constexpr std::size_t kMostBytes = 4096;  // that a kernel may take
  using Encode = TensorMap (*)(const TensorMapSpec&);

  BoundParams(const Launch& launch, const Arguments& arguments, Encode encode);

  [[nodiscard]] const void* get() const { return bytes_.data(); }

 private:
  alignas(TensorMap) std::array<std::byte, kMostBytes> bytes_;
};

}  // namespace raddle::detail
