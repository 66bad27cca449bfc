// An open file, pipe or socket.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <span>

namespace raddle::detail {

class File {
 public:
  explicit File(int descriptor) : descriptor_(descriptor) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (is_open()) close(descriptor_);
  }

  [[nodiscard]] bool is_open() const { return descriptor_ >= 0; }
  [[nodiscard]] int get() const { return descriptor_; }

 private:
  int descriptor_;
};

/// Repeats `call`, which is read, write or the like, until all of `bytes` have moved.
template <class Call, class Bytes>
bool move_all(Call call, int descriptor, Bytes& bytes) {
  for (std::span rest(bytes); !rest.empty();) {
    const ssize_t moved = call(descriptor, rest.data(), rest.size());
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    rest = rest.subspan(static_cast<std::size_t>(moved));
  }
  return true;
}

}  // namespace raddle::detail
