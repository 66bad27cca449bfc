#include "src/backend/cuda/background.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <mutex>

#include "raddle/error.hpp"
#include "src/backend/cuda/compiler.hpp"
#include "src/backend/cuda/workers.hpp"
#include "src/core/plan_kernels.hpp"
#include "src/jit/disk_cache.hpp"
#include "src/jit/file.hpp"
#include "src/jit/package.hpp"
#include "src/jit/parallel.hpp"
#include "src/jit/per_process.hpp"
#include "src/jit/shared_library.hpp"

namespace raddle::detail::cuda {
namespace {

/// The socket to `raddle-compile serve`, which ends once no process holds it.
std::atomic<int> server_socket{-1};

/// Also when the library is unloaded.
[[gnu::destructor]] void disconnect() { const File socket(server_socket.exchange(-1)); }

void start_server() {
  disconnect();
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  server_socket = ends[0];
  const File theirs(ends[1]);
  // It forks and exits at once, so the program is left with no child to wait for.
  run_compile_program("serve", theirs.get());
}

/// If there is no server, or it has ended, this starts one.
void send_to_server(const Job& job) {
  const auto send_quietly = [](int socket, const char* bytes, std::size_t count) {
    return send(socket, bytes, count, MSG_NOSIGNAL);
  };
  const std::string message = job.encoded();
  if (move_all(send_quietly, server_socket, message)) return;
  start_server();
  move_all(send_quietly, server_socket, message);
}

struct Background {
  /// A forked child makes its own, and so does not keep its parent's server alive.
  Background() { disconnect(); }

  std::mutex mutex;
  std::map<const detail::Kernel*, bool> urgency;  // of the kernels that have been asked for
};

}  // namespace

std::size_t background_jobs() {
  // A busy core slows its neighbours, on one of which the caller is compiling the kernel that it waits for.
  const std::size_t spare = std::clamp<std::size_t>(usable_cores() * 3 / 4, 1, 16);
  return std::min<std::size_t>(environment_number("RADDLE_BACKGROUND_JOBS", static_cast<std::uint32_t>(spare)),
                               usable_cores());
}

void compile_in_background(const Plan& plan, std::span<const detail::Kernel* const> compiling) {
  if (background_jobs() == 0 || compile_program().empty() || !can_write_cache()) return;
  auto& state = of_this_process<Background>();
  const std::lock_guard lock(state.mutex);
  bool were_foreseen = true;
  for (const detail::Kernel* kernel : compiling) were_foreseen &= std::exchange(state.urgency[kernel], true);
  if (were_foreseen) return;

  KernelSet needed;
  const auto send_new_kernels = [&](bool are_urgent) {
    for (const detail::Kernel* kernel : needed.kernels()) {
      const auto [known, is_new] = state.urgency.try_emplace(kernel, are_urgent);
      const bool is_promoted = are_urgent && !std::exchange(known->second, true);
      if ((!is_new && !is_promoted) || find_compiled(kernel->source)) continue;
      Job job = Job::of(kernel->source);
      job.is_urgent = are_urgent;
      send_to_server(job);
    }
  };
  try {
    needed.add_for_usual_tokens(plan);
    send_new_kernels(true);
    needed.add_for_any_tokens(plan);
    send_new_kernels(false);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a call that cannot be planned must not fail this one
  }
}

}  // namespace raddle::detail::cuda
