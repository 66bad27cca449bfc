// The memory of a transpose or a quantisation, and of the plain copy that is timed beside it.
#pragma once

#include <optional>
#include <string>

#include "cli/measure/moved.hpp"
#include "cli/measure/sets.hpp"
#include "raddle/options.hpp"

namespace raddle::detail::cli {

class MoveOperands : public Sets {
 public:
  MoveOperands(Machine& machine, const Move& move, Options options);

  [[nodiscard]] MoveViews views(int set) const;

  /// raddle::transpose or quantize, on the machine's stream.
  [[nodiscard]] Launch move() const;
  /// raddle::copy of the source to a matrix that is just like it.
  [[nodiscard]] Launch plain_copy() const;

  /// Each fills the outputs of `sets` with NaN, runs `work`, and says what is wrong with them, if any bit is.
  [[nodiscard]] std::optional<std::string> verify_move(const Work& work, SetRange sets) const;
  [[nodiscard]] std::optional<std::string> verify_copy(const Work& work, SetRange sets) const;

 private:
  [[nodiscard]] Bytes contents(const Copies& array, int set) const;
  [[nodiscard]] std::optional<std::string> compare(const char* name, const Copies& array, SetRange sets,
                                                   const Bytes& expected) const;

  Move move_;
  Options options_;
  MoveViews unbound_;
  Copies source_;
  Copies target_;
  Copies scales_;
  Copies copy_;
};

}  // namespace raddle::detail::cli
