// Kernels that are compiled before they are needed: in the package, and in the background.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "kernels/clear/host.hpp"
#include "raddle/error.hpp"
#include "src/backend/cuda/first_use.hpp"
#include "src/backend/cuda/nvrtc.hpp"
#include "src/jit/shared_library.hpp"
#include "src/ops/sketch/sketch.hpp"
#include "tests/support/paths.hpp"

namespace raddle::detail::cuda {
namespace {

namespace fs = std::filesystem;

/// Each test's work runs in a fresh process, which has found no NVRTC and has no server yet.
class Ahead : public testing::Test {
 protected:
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    if (is_parent_) {
      std::string name = fs::temp_directory_path() / "raddle-test-XXXXXX";
      ASSERT_NE(mkdtemp(name.data()), nullptr);
      setenv("RADDLE_TEST_FOLDER", name.c_str(), 1);
    }
    root_ = environment("RADDLE_TEST_FOLDER");
  }

  void TearDown() override {
    unsetenv("RADDLE_TEST_FOLDER");
    std::error_code ignored;
    fs::remove_all(root_, ignored);
  }

  void expect_in_new_process(const std::function<bool()>& work) {
    const auto run = [&] {
      setenv("RADDLE_CACHE_DIR", (root_ / "cache").c_str(), 1);
      setenv("RADDLE_BACKGROUND_JOBS", "1", 1);
      std::exit(work() ? 0 : 1);
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
  }

  /// In the parent, a kernel is shipped. The work then runs with that package, and without NVRTC.
  void expect_without_nvrtc(const std::function<void(const fs::path&)>& change, const std::function<bool()>& work) {
    if (is_parent_) {
      fs::create_directories(root_ / "kernels");
      change(ship(small_, root_ / "kernels"));
    }
    expect_in_new_process([&] {
      setenv("RADDLE_PACKAGE_DIR", root_.c_str(), 1);
      setenv("RADDLE_NVRTC", "/nowhere", 1);
      return work();
    });
  }

  const KernelSource small_ = clear_kernel(reference_gpu(90)).source;
  bool is_parent_ = environment("RADDLE_TEST_FOLDER").empty();
  fs::path root_;
};

bool needs_nvrtc(const KernelSource& source) {
  try {
    compile(source);
  } catch (const Error& error) {
    return error.kind() == Error::Kind::unavailable;
  }
  return false;
}

TEST_F(Ahead, AShippedKernelNeedsNoNvrtcAndNoCache) {
  const auto keep_cubin = [&](const fs::path& file) {
    std::ofstream(root_ / "cubin") << compile(small_).cubin;
    fs::permissions(file, fs::perms::group_write, fs::perm_options::add);  // as under a umask of 002
  };
  expect_without_nvrtc(keep_cubin, [&] {
    std::ostringstream expected;
    expected << std::ifstream(root_ / "cubin").rdbuf();
    return compile(small_).cubin == expected.str() && warm({&small_, 1}, {}) == 0 && !fs::exists(root_ / "cache");
  });
}

TEST_F(Ahead, AShippedKernelOfAnotherSourceIsNotUsed) {
  expect_without_nvrtc([](const fs::path&) {}, [&] { return needs_nvrtc({small_.name, small_.text + "\n", 90}); });
}

TEST_F(Ahead, ADamagedShippedKernelIsNotUsed) {
  expect_without_nvrtc([](const fs::path& file) { fs::resize_file(file, fs::file_size(file) - 1); },
                       [&] { return needs_nvrtc(small_); });
}

TEST_F(Ahead, AShippedKernelThatTheDriverCannotLoadIsNotUsed) {
  if (is_parent_ && nvrtc(90).version < 13000) GTEST_SKIP() << "every driver loads this NVRTC's kernels";
  expect_without_nvrtc([](const fs::path&) {},
                       [&] {
                         const SharedLibrary driver(fs::path(test::build_directory()) / "bin/libcuda_12.so");
                         return driver && needs_nvrtc(small_);
                       });
}

/// With many classes, so that the softmax is fused.
Plans loss_plans(std::int64_t tokens) {
  return plans_of(
      {.kind = LayerSketch::Kind::loss, .tokens = tokens, .hidden = 256, .width = 4096, .wants_weights = true},
      &reference_gpu(90), {});
}

Plans experts_plans(std::int64_t tokens) {
  return plans_of(
      {.kind = LayerSketch::Kind::experts, .tokens = tokens, .hidden = 512, .width = 512, .experts = 16, .top_k = 2},
      &reference_gpu(90), {});
}

TEST(KernelsForAnyTokens, HoldThoseOfEveryOtherCountWhicheverCameFirst) {
  for (const auto plans_for : {loss_plans, experts_plans}) {
    for (const std::int64_t first : {1, 3000}) {
      KernelSet foreseen;
      foreseen.add_for_any_tokens(plans_for(first));
      const std::size_t count = foreseen.kernels().size();
      for (std::int64_t tokens = 1; tokens < 100'000; tokens += 1 + tokens / 7)
        foreseen.add(*plans_for(tokens).front());
      EXPECT_EQ(foreseen.kernels().size(), count) << "after " << first << " tokens";
    }
  }
}

TEST(KernelsForUsualTokens, AreFewerButServeNearlyEveryCount) {
  for (const auto kind : {LayerSketch::Kind::linear, LayerSketch::Kind::grouped, LayerSketch::Kind::mlp}) {
    for (const std::optional<Recipe> recipe : {std::optional<Recipe>(), std::optional(Recipe::block)}) {
      const auto plan_for = [&](std::int64_t tokens) {
        const LayerSketch layer{kind, tokens, 4096, 4096, 8, 1, DType::f16, DType::f16, recipe};
        return plans_of(layer, &reference_gpu(90), {}).back();
      };
      KernelSet usual;
      usual.add_for_usual_tokens(*plan_for(1));
      int misses = 0;
      for (std::int64_t tokens = 1; tokens < 4096; tokens += 41) {
        KernelSet more = usual;
        more.add(*plan_for(tokens));
        if (more.kernels().size() > usual.kernels().size()) ++misses;
      }
      EXPECT_LE(misses, 5);
      const std::size_t count = usual.kernels().size();
      usual.add_for_any_tokens(*plan_for(1));
      EXPECT_GT(usual.kernels().size(), count);
    }
  }
}

/// A plan that launches one small kernel, and could have chosen `others` more.
Plan plan_with_alternatives(int others) {
  const auto numbered = [](int number) {
    return &kernel_of({.name = "numbered" + std::to_string(number),
                       .resources = {.threads = 32},
                       .header = "kernels/clear/kernel.cuh",
                       .body = "clear(params)",
                       .params = "ClearParams"});
  };
  Plan plan;
  plan.launches.emplace_back().kernel = numbered(0);
  plan.alternatives[{numbered(0), 0, 0}] = [=] {
    std::vector<const detail::Kernel*> kernels;
    for (int number = 0; number <= others; ++number) kernels.push_back(numbered(number));
    return kernels;
  };
  return plan;
}

bool make_first_call(const Plan& plan) {
  return compile_for_call(plan, {&plan.launches.front().kernel, 1}).front().cubin.starts_with("\177ELF");
}

/// The watchdog ends a wait for what never comes.
void wait_until(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

bool all_are_compiled(const Plan& plan) {
  KernelSet all;
  all.add_for_any_tokens(plan);
  return not_compiled(all.sources()).empty();
}

/// The servers and the workers that this test has started.
std::vector<pid_t> helpers(const fs::path& root) {
  std::vector<pid_t> found;
  for (const fs::path& process : fs::directory_iterator("/proc")) {
    std::error_code error;
    if (fs::read_symlink(process / "exe", error).filename() != "raddle-compile") continue;
    std::ostringstream variables;
    variables << std::ifstream(process / "environ").rdbuf();
    if (variables.str().find(root) != std::string::npos) found.push_back(std::stoi(process.filename()));
  }
  return found;
}

/// A dying process leaves helpers() while its socket still takes jobs. That closes when its last thread ends.
bool has_ended(pid_t process) {
  std::ostringstream status;
  status << std::ifstream("/proc/" + std::to_string(process) + "/status").rdbuf();
  const std::string text = status.str();
  return text.empty() || (text.find("State:\tZ") != text.npos && text.find("Threads:\t1\n") != text.npos);
}

TEST_F(Ahead, TheFirstCallStartsTheOtherKernelsAndLeavesNoThreadOrChild) {
  expect_in_new_process([] {
    const auto threads = [] { return std::distance(fs::directory_iterator("/proc/self/task"), {}); };
    const Plan plan = plan_with_alternatives(2);
    const auto before = threads();
    if (!make_first_call(plan) || threads() != before || waitpid(-1, nullptr, WNOHANG) != -1) return false;
    wait_until([&] { return all_are_compiled(plan); });
    return true;
  });
}

TEST_F(Ahead, TheBackgroundCanBeTurnedOff) {
  expect_in_new_process([&] {
    setenv("RADDLE_BACKGROUND_JOBS", "0", 1);
    return make_first_call(plan_with_alternatives(2)) && helpers(root_).empty();
  });
}

TEST_F(Ahead, WithoutItsProgramTheLibraryStillCompilesWhatItNeeds) {
  expect_in_new_process([&] {
    setenv("RADDLE_PACKAGE_DIR", root_.c_str(), 1);
    const Plan plan = plan_with_alternatives(1);
    KernelSet all;
    all.add_for_any_tokens(plan);
    return make_first_call(plan) && warm(all.sources(), [](std::size_t, std::size_t) {}) == 1 && all_are_compiled(plan);
  });
}

TEST_F(Ahead, TheBackgroundOutlivesAForkedChildAndHoldsNoPipeOfTheProgram) {
  expect_in_new_process([] {
    std::array<int, 2> ends{};
    const Plan plan = plan_with_alternatives(3);
    if (pipe(ends.data()) != 0 || !make_first_call(plan)) return false;
    if (fork() == 0) std::exit(0);
    close(ends[1]);
    if (char byte = 0; read(ends[0], &byte, 1) != 0) return false;
    wait_until([&] { return all_are_compiled(plan); });
    return true;
  });
}

TEST_F(Ahead, TheBackgroundEndsWithItsProcessEvenIfAForkedChildLivesOn) {
  constexpr int kOthers = 200;
  expect_in_new_process([&] {
    if (!make_first_call(plan_with_alternatives(kOthers)) || helpers(root_).empty()) return false;
    if (fork() == 0) {
      for (int descriptor = 0; descriptor < 64; ++descriptor) {  // GoogleTest waits for its pipes to close
        std::error_code error;
        if (fs::is_fifo("/proc/self/fd/" + std::to_string(descriptor), error)) close(descriptor);
      }
      alarm(600);
      wait_until([&] { return !fs::exists(root_); });
      _exit(0);
    }
    return true;
  });
  wait_until([&] { return helpers(root_).empty(); });
  EXPECT_LT(std::distance(fs::directory_iterator(root_ / "cache"), {}), kOthers);
}

TEST_F(Ahead, AServerThatWasKilledIsStartedAgain) {
  expect_in_new_process([&] {
    if (!make_first_call(plan_with_alternatives(1))) return false;
    wait_until([&] { return all_are_compiled(plan_with_alternatives(1)); });
    const std::vector<pid_t> killed = helpers(root_);
    for (const pid_t helper : killed) kill(helper, SIGKILL);
    wait_until([&] { return std::ranges::all_of(killed, has_ended); });
    Plan plan = plan_with_alternatives(2);
    plan.launches.front().kernel = &clear_kernel(reference_gpu(90));
    if (!make_first_call(plan)) return false;
    wait_until([&] { return all_are_compiled(plan); });
    return true;
  });
}

}  // namespace
}  // namespace raddle::detail::cuda
