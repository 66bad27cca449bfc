#include "src/backend/cuda/compiler.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "examples/accumulator_fence/variants.hpp"
#include "raddle/error.hpp"
#include "raddle/view.hpp"
#include "src/backend/cuda/backend.hpp"
#include "src/backend/cuda/driver.hpp"
#include "src/backend/cuda/nvrtc.hpp"
#include "src/jit/shared_library.hpp"
#include "tests/support/paths.hpp"

namespace raddle::detail::cuda {
namespace {

namespace fs = std::filesystem;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

Diagnosis check_one(const KernelSource& source) { return check_sources({&source, 1}).at(0); }

TEST(CompileCheck, PassesACorrectWgmmaLoop) {
  const Diagnosis diagnosis = check_one(accumulator_fence::source("correct"));
  EXPECT_THAT(diagnosis.faults, IsEmpty());
  EXPECT_GT(diagnosis.registers, 32);  // its sums alone
}

// Beside a driver, NVRTC could take the second from a cache of its own, which keeps no log.
TEST(CompileCheck, HasTheLogOfAKernelThatDiffersFromAnEarlierOneOnlyInAComment) {
  const std::string kernel = R"(extern "C" __global__ void twin(int* data) { data[1] = data[0]; } // )";
  for (const char* comment : {"first", "second"}) EXPECT_GT(check_one({"twin", kernel + comment}).registers, 0);
}

TEST(CompileCheck, FailsKernelsThatTouchTheirAccumulatorsMidBatch) {
  for (const char* variant : {"early_read", "early_write", "no_wait", "no_fence"}) {
    EXPECT_THAT(check_one(accumulator_fence::source(variant)).faults, Contains(HasSubstr("(C75"))) << variant;
  }
}

TEST(CompileCheck, FailsAKernelThatSpills) {
  // 1024 threads get 64 registers each, and 96 values are live at the barrier.
  const Diagnosis diagnosis = check_one({"spills", R"(
    extern "C" __global__ void __launch_bounds__(1024, 1) spills(volatile float* data) {
      float values[96];
      _Pragma("unroll") for (int i = 0; i < 96; ++i) values[i] = data[i];
      __syncthreads();
      _Pragma("unroll") for (int i = 0; i < 96; ++i) data[i] = values[95 - i];
    })"});
  EXPECT_THAT(diagnosis.faults, Contains(testing::ContainsRegex("[1-9][0-9]* bytes spill stores")));
}

TEST(CompileCheck, FailsAKernelWithAnArrayInLocalMemory) {
  const Diagnosis diagnosis = check_one({"indexes", R"(
    extern "C" __global__ void indexes(int* data) {
      int counts[64] = {};
      for (int i = 0; i < data[0]; ++i) ++counts[data[i]];
      data[0] = counts[data[1]];
    })"});
  EXPECT_THAT(diagnosis.faults, Contains(HasSubstr("256 bytes stack frame")));
}

TEST(CompileCheck, FailsAKernelWhoseRegisterTransferIsIgnored) {
  const Diagnosis diagnosis = check_one({"unbounded", R"(
    #include "kernels/lib/arch/arch.cuh"
    extern "C" __global__ void unbounded(int* data) {
      raddle::detail::arch::grow_registers<232>();
      *data = 1;
    })"});
  EXPECT_THAT(diagnosis.faults, Contains(HasSubstr("'setmaxnreg' ignored")));
}

TEST(CompileCheck, ReportsEachKernelInOrderAndGoesOnPastABrokenOne) {
  const std::vector<KernelSource> sources{cluster_probe(80), {"broken", "int x = undeclared;"}, cluster_probe(90)};
  const auto diagnoses = check_sources(sources);
  ASSERT_EQ(diagnoses.size(), 3);
  EXPECT_THAT(diagnoses.at(0).faults, IsEmpty());
  EXPECT_THAT(diagnoses.at(1).faults, Contains(HasSubstr("\"undeclared\" is undefined")));
  EXPECT_THAT(diagnoses.at(2).faults, IsEmpty());
}

/// The search happens once in a process, so each of these runs in a new one.
class Search : public testing::Test {
 protected:
  Search() { testing::GTEST_FLAG(death_test_style) = "threadsafe"; }

  static std::string outdated_library() { return std::string(test::build_directory()) + "/bin/liboutdated_cuda.so"; }

  static std::string older_nvrtc() { return std::string(test::build_directory()) + "/bin/libolder_nvrtc.so"; }

  /// Exits with 0, after printing the message, only if `work` throws Error (unavailable).
  [[noreturn]] static void exit_with_refusal(const std::function<void()>& work) {
    try {
      work();
    } catch (const Error& error) {
      std::fputs(error.what(), stderr);
      std::_Exit(error.kind() == Error::Kind::unavailable ? 0 : 1);
    }
    std::_Exit(1);
  }

  [[noreturn]] static void compile_with(const std::string& library, int arch = 90) {
    setenv("RADDLE_NVRTC", library.c_str(), 1);
    exit_with_refusal([arch] { compile(cluster_probe(arch)); });
  }
};

TEST_F(Search, AMissingNvrtcSaysWhatToInstall) {
  EXPECT_EXIT(compile_with("/nowhere/libnvrtc.so"), testing::ExitedWithCode(0),
              "RADDLE_NVRTC=/nowhere/libnvrtc.so.*pip install nvidia-cuda-nvrtc");
}

TEST_F(Search, AnOldNvrtcIsRefusedWithItsVersion) {
  EXPECT_EXIT(compile_with(outdated_library()), testing::ExitedWithCode(0), "12.5 or later.*only version 12.4");
}

TEST_F(Search, AnNvrtcThatDoesNotKnowTheGpuSaysWhatToInstall) {
  EXPECT_EXIT(compile_with(older_nvrtc(), 120), testing::ExitedWithCode(0),
              "that knows sm_120.*pip install.*version 12.6, which does not know sm_120");
}

TEST_F(Search, AnNvrtcThatDoesNotKnowTheGpuIsPassedOver) {
  const fs::path root = fs::path(test::build_directory()) / "nvrtc-archs";
  if (environment("RADDLE_TEST_SEARCH_CHILD").empty()) {
    const std::string name = "libnvrtc.so." + std::to_string(nvrtc().version / 1000);
    fs::remove_all(root);
    for (const char* folder : {"older", "newer"}) fs::create_directories(root / folder);
    fs::create_symlink(older_nvrtc(), root / "older" / name);
    fs::create_symlink(fs::absolute(nvrtc().path), root / "newer" / name);
  }
  const auto search = [&] {
    unsetenv("RADDLE_NVRTC");
    for (const char* folder : {"older", "newer"}) add_nvrtc_folder(root / folder);
    std::fputs((nvrtc(90).path + " and " + nvrtc(80).path).c_str(), stderr);
    std::_Exit(compile(cluster_probe(80)).cubin.empty() ? 1 : 0);
  };
  setenv("RADDLE_TEST_SEARCH_CHILD", "1", 1);
  EXPECT_EXIT(search(), testing::ExitedWithCode(0), "older/libnvrtc.* and .*newer/libnvrtc");
  unsetenv("RADDLE_TEST_SEARCH_CHILD");
}

TEST_F(Search, AnOldDriverSaysWhatToInstall) {
  const auto start = [] {
    const SharedLibrary stand_in(outdated_library());
    if (cuda_device_count() == 0) driver();
  };
  EXPECT_EXIT(exit_with_refusal(start), testing::ExitedWithCode(0), "only CUDA 11.8: install an NVIDIA driver");
}

TEST_F(Search, AMissingDriverSaysWhatToInstall) {
  if (SharedLibrary("libcuda.so.1")) GTEST_SKIP() << "this machine has a driver";
  EXPECT_EQ(cuda_device_count(), 0);
  EXPECT_EXIT(exit_with_refusal([] { driver(); }), testing::ExitedWithCode(0), "no CUDA driver.*install");
}

TEST_F(Search, AnAddedFolderComesFirstAndAnUnusableOneIsPassedOver) {
  const fs::path root = fs::path(test::build_directory()) / "nvrtc-search";
  const bool is_parent = environment("RADDLE_TEST_SEARCH_CHILD").empty();
  if (is_parent) {
    const fs::path real = fs::absolute(nvrtc().path);
    const std::string name = "libnvrtc.so." + std::to_string(nvrtc().version / 1000);
    fs::remove_all(root);
    for (const char* folder : {"old", "wheel"}) fs::create_directories(root / folder);
    fs::create_symlink(outdated_library(), root / "old" / name);
    fs::create_symlink(real, root / "wheel" / name);
  }
  const auto search = [&] {
    unsetenv("RADDLE_NVRTC");
    for (const char* folder : {"absent", "old", "wheel"}) add_nvrtc_folder(root / folder);
    std::fputs(nvrtc().path.c_str(), stderr);
    std::_Exit(0);
  };
  setenv("RADDLE_TEST_SEARCH_CHILD", "1", 1);
  EXPECT_EXIT(search(), testing::ExitedWithCode(0), "nvrtc-search/wheel/libnvrtc");
  unsetenv("RADDLE_TEST_SEARCH_CHILD");
}

}  // namespace
}  // namespace raddle::detail::cuda
