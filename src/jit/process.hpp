// Runs other programs: compilers, and workers that compile.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace raddle::detail {

struct Process {
  pid_t id = 0;
  int error = 0;  // the errno, if it did not start

  /// Returns whether it started and ended well.
  bool wait() const;
};

/// Starts the command, which reads from the descriptor `input` and prints to the file `output`. It has this process's
/// environment, after any `variable`, which is as NAME=VALUE.
Process start_process(std::vector<std::string> command, int input, const std::string& output,
                      std::string variable = "");

}  // namespace raddle::detail
