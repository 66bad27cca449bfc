// A test's operand: a batch of strided matrices, with NaN in its padding and in guard bands on both sides.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/support/memory.hpp"

namespace raddle::test {

enum class Order : unsigned char { row, column };

/// How a tensor lies in memory. A line is a row or a column, as `order` says. By default every line starts on a
/// multiple of 16 bytes and has padding after it.
struct Storage {
  DType dtype = DType::bf16;
  Order order = Order::row;
  int offset = 0;       // elements from an aligned address to the lowest one
  int step = 1;         // between a line's elements; may be 0 or negative
  int line_step = 1;    // between lines, in pitches; likewise
  int batch_step = 1;   // between matrices, in whole ones; likewise
  bool packed = false;  // no padding, so the pitch may be odd
  bool shared = false;  // a single matrix of rank 2, whatever the batch
};

struct Index {
  std::int64_t batch = 0;
  std::int64_t row = 0;
  std::int64_t column = 0;
};

/// Elements are read and written in an image on the host. upload() and download() copy all of it.
class Tensor {
 public:
  /// `extents.batch` of 0 gives rank 2.
  Tensor(Device device, const Storage& storage, Index extents);

  [[nodiscard]] const View& view() const { return view_; }
  /// With a batch of 1 for rank 2.
  [[nodiscard]] Index extents() const { return extents_; }
  [[nodiscard]] Index strides() const { return strides_; }

  /// An index along an extent of 1 is ignored, so a shared matrix or a bias is read with D's indices.
  [[nodiscard]] double get(Index index) const;
  void set(Index index, double value);
  void fill(double value);
  [[nodiscard]] std::byte* element(Index index) { return image_.data() + offset_of(index); }

  template <class Visit>
  void for_each(Visit visit) const {
    for (Index index; index.batch < extents_.batch; ++index.batch) {
      for (index.row = 0; index.row < extents_.row; ++index.row) {
        for (index.column = 0; index.column < extents_.column; ++index.column) visit(index);
      }
    }
  }

  void upload();
  void download();
  [[nodiscard]] const std::vector<std::byte>& image() const { return image_; }
  /// Whether the device still holds just what was last uploaded or downloaded.
  [[nodiscard]] bool unchanged() const;
  /// Whether all of the image but the elements is still NaN.
  [[nodiscard]] bool padding_intact() const;

 private:
  [[nodiscard]] std::size_t offset_of(Index index) const;

  Index extents_;
  Index strides_;
  std::int64_t origin_ = 0;  // of the element at index zero, in bytes
  std::vector<std::byte> image_;
  Memory memory_;
  View view_;
};

}  // namespace raddle::test
