#include "src/jit/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>

namespace raddle::detail {

bool Process::wait() const {
  int status = 0;
  while (error == 0 && waitpid(id, &status, 0) < 0 && errno == EINTR) continue;
  return error == 0 && status == 0;
}

Process start_process(std::vector<std::string> command, int input, const std::string& output, std::string variable) {
  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t index = 0; index < command.size(); ++index) arguments[index] = command[index].data();
  std::vector<char*> variables(variable.empty() ? 0 : 1, variable.data());
  for (char** each = environ; each != nullptr && *each != nullptr; ++each) variables.push_back(*each);
  variables.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  Process process;
  process.error = posix_spawnp(&process.id, arguments[0], &actions, nullptr, arguments.data(), variables.data());
  posix_spawn_file_actions_destroy(&actions);
  return process;
}

}  // namespace raddle::detail
