#include "src/jit/disk_cache.hpp"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <fstream>
#include <latch>
#include <thread>
#include <vector>

#include "raddle/error.hpp"
#include "src/backend/cuda/compiler.hpp"
#include "src/jit/shared_library.hpp"

namespace raddle::detail {
namespace {

namespace fs = std::filesystem;

constexpr uid_t kNobody = 65534;

/// A forked process that exits with 0 if `work` returns true.
pid_t spawn(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    _exit(work() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

class DiskCache : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = fs::temp_directory_path() / "raddle-test-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    root_ = name;
    folder_ = root_ / "not" / "there yet";
    setenv("RADDLE_CACHE_DIR", folder_.c_str(), 1);
    for (std::size_t i = 0; i < payload_.size(); ++i) payload_[i] = static_cast<char>(i * i / 7);
  }

  void TearDown() override {
    setenv("RADDLE_CACHE_DIR", saved_folder_.c_str(), 1);
    unsetenv("RADDLE_CACHE_MB");
    chmod(folder_.c_str(), S_IRWXU);
    fs::remove_all(root_);
  }

  /// Whether the cache gave the right bytes.
  bool fetch(const KernelSource& source = {"kernel", "text", 90}, const char* compiler = "compiler") {
    return payload_ == cached_compile(source, compiler, [this] {
             ++compilations_;
             return payload_;
           });
  }

  [[nodiscard]] std::vector<fs::path> files() const { return {fs::directory_iterator(folder_), {}}; }

  /// A bad entry costs one compilation, after which it is good again.
  void expect_repair() {
    const int before = compilations_;
    EXPECT_TRUE(fetch());
    EXPECT_EQ(compilations_, before + 1);
    EXPECT_TRUE(fetch());
    EXPECT_EQ(compilations_, before + 1);
  }

  /// Starts 16 processes at the same moment.
  static void race(const std::function<bool()>& work) {
    std::array<int, 2> gate{};
    ASSERT_EQ(pipe(gate.data()), 0);
    std::array<pid_t, 16> children{};
    for (pid_t& child : children) {
      child = spawn([&] {
        close(gate[1]);
        char byte = 0;
        return read(gate[0], &byte, 1) == 0 && work();
      });
    }
    for (const int end : gate) close(end);
    for (const pid_t child : children) EXPECT_EQ(status_of(child), 0);
  }

  std::string saved_folder_ = environment("RADDLE_CACHE_DIR");
  fs::path root_;
  fs::path folder_;
  std::string payload_ = std::string(300'000, '\0');
  std::atomic<int> compilations_ = 0;
};

TEST_F(DiskCache, AnotherProcessFindsTheEntry) {
  ASSERT_EQ(status_of(spawn([&] { return fetch(); })), 0);
  EXPECT_TRUE(fetch());
  EXPECT_EQ(compilations_, 0);
}

TEST_F(DiskCache, EachPartOfTheKeyCounts) {
  for (int round = 0; round < 2; ++round) {
    fetch({"kernel", "text", 90}, "compiler");
    fetch({"other", "text", 90}, "compiler");
    fetch({"kernel", "other", 90}, "compiler");
    fetch({"kernel", "text", 80}, "compiler");
    fetch({"kernel", "text", 90}, "other");
    fetch({"kernel", "text", 0}, "compiler9");
    EXPECT_EQ(compilations_, 6);
  }
}

TEST_F(DiskCache, SixteenColdProcessesCompileOnceAndLeaveOneWholeEntry) {
  race([&] {
    return payload_ == cached_compile({"kernel", "text", 90}, "compiler", [&] {
             std::ofstream(root_ / "compilations", std::ios::app) << '+';
             std::this_thread::sleep_for(std::chrono::milliseconds(50));  // lets the others arrive meanwhile
             return payload_;
           });
  });
  EXPECT_EQ(fs::file_size(root_ / "compilations"), 1);
  EXPECT_EQ(files().size(), 1);
  EXPECT_TRUE(fetch());
  EXPECT_EQ(compilations_, 0);
}

TEST_F(DiskCache, SixteenColdProcessesCompileWithNvrtc) {
  const KernelSource source{"raced", "extern \"C\" __global__ void raced(int* out) { *out = 1; }"};
  race([&] {
    const std::string cubin = cuda::compile(source).cubin;
    return cubin.starts_with("\177ELF") && cubin == cuda::compile(source).cubin;
  });
  EXPECT_EQ(files().size(), 1);
}

TEST_F(DiskCache, AWriterKilledHalfWayDoesNoHarm) {
  // The kernel kills a process at the write that passes its limit on file sizes.
  const rlimit half{payload_.size() / 2, payload_.size() / 2};
  const rlimit no_core{0, 0};
  const int status = status_of(spawn([&] {
    std::signal(SIGXFSZ, SIG_DFL);
    return setrlimit(RLIMIT_CORE, &no_core) == 0 && setrlimit(RLIMIT_FSIZE, &half) == 0 && fetch();
  }));
  ASSERT_TRUE(WIFSIGNALED(status));
  ASSERT_EQ(files().size(), 2) << "its lock and its half of the entry";
  const fs::path partial = std::ranges::max(files(), {}, [](const fs::path& file) { return fs::file_size(file); });
  EXPECT_GT(fs::file_size(partial), 0);

  expect_repair();
  EXPECT_TRUE(fs::exists(partial)) << "a fresh file may belong to a living writer";
  fs::last_write_time(partial, fs::last_write_time(partial) - std::chrono::hours(2));
  EXPECT_TRUE(fetch({"other", "text", 90}));
  EXPECT_FALSE(fs::exists(partial));
}

TEST_F(DiskCache, AFailedWriteLeavesNothing) {
  const rlimit small{1000, 1000};
  const pid_t child = spawn([&] {
    std::signal(SIGXFSZ, SIG_IGN);  // the write then fails, as on a full disk
    return setrlimit(RLIMIT_FSIZE, &small) == 0 && fetch();
  });
  EXPECT_EQ(status_of(child), 0);
  EXPECT_TRUE(files().empty());
}

TEST_F(DiskCache, AnEntryOfTheWrongLengthIsRebuilt) {
  fetch();
  const std::uintmax_t size = fs::file_size(files()[0]);
  for (const std::uintmax_t length : std::array<std::uintmax_t, 6>{0, 5, 32, size / 2, size - 1, size + 1}) {
    SCOPED_TRACE(length);
    fs::resize_file(files()[0], length);
    expect_repair();
  }
}

TEST_F(DiskCache, AnEntryWithAFlippedBitIsRebuilt) {
  fetch();
  const auto size = static_cast<std::streamoff>(fs::file_size(files()[0]));
  for (const std::streamoff place : std::array<std::streamoff, 5>{0, 31, 32, size / 2, size - 1}) {
    SCOPED_TRACE(place);
    std::fstream file(files()[0], std::ios::in | std::ios::out | std::ios::binary);
    const int byte = file.seekg(place).get();
    file.seekp(place).put(static_cast<char>(byte ^ (1 << place % 8))).flush();
    expect_repair();
  }
}

TEST_F(DiskCache, AnEntryUnderAnothersNameIsRebuilt) {
  fetch();
  const fs::path entry = files()[0];
  fs::remove(entry);
  cached_compile({"other", "text", 90}, "compiler", [] { return "another kernel"; });
  fs::rename(files()[0], entry);
  expect_repair();
}

TEST_F(DiskCache, FilesArePrivateWhateverTheUmask) {
  const mode_t saved = umask(0);
  fetch();
  umask(saved);
  EXPECT_EQ(fs::status(folder_).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(files()[0]).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(DiskCache, AnEntryThatOthersCouldHaveWrittenIsRebuilt) {
  fetch();
  fs::permissions(files()[0], fs::perms::others_write, fs::perm_options::add);
  expect_repair();
  if (chown(files()[0].c_str(), kNobody, kNobody) == 0) expect_repair();  // only root can give a file away
}

TEST_F(DiskCache, AReadOnlyFolderIsStillRead) {
  fetch();
  for (const fs::path& path : {files()[0], folder_, folder_.parent_path(), root_}) {
    chmod(path.c_str(), path == root_ || path == folder_.parent_path() ? 0755 : 0555);
  }
  const pid_t child = spawn([&] {
    if (geteuid() == 0 && setuid(kNobody) != 0) return false;  // permissions do not bind root
    const bool hit = fetch() && compilations_ == 1;
    return hit && fetch({"other", "text", 90}) && compilations_ == 2;
  });
  EXPECT_EQ(status_of(child), 0);
  EXPECT_EQ(files().size(), 1);
}

TEST_F(DiskCache, AFolderThatEvenRootCannotWriteOnlyCostsTime) {
  std::ofstream(root_ / "file") << "not a folder";
  for (const fs::path& folder : {root_ / "file", root_ / "file" / "below", fs::path("/proc/self")}) {
    setenv("RADDLE_CACHE_DIR", folder.c_str(), 1);
    compilations_ = 0;
    EXPECT_TRUE(fetch() && fetch()) << folder;
    EXPECT_EQ(compilations_, 2) << folder;
  }
}

TEST_F(DiskCache, AFolderRemovedUnderItIsMadeAgain) {
  fetch();
  fs::remove_all(folder_);
  expect_repair();
}

TEST_F(DiskCache, TheFolderFollowsTheEnvironment) {
  const auto is_used = [&](const char* variable, const fs::path& expected) {
    const pid_t child = spawn([&] {
      clearenv();
      setenv(variable, root_.c_str(), 1);
      return cache_directory() == expected && fetch();
    });
    return status_of(child) == 0 && !fs::is_empty(expected);
  };
  EXPECT_TRUE(is_used("XDG_CACHE_HOME", root_ / "raddle"));
  EXPECT_TRUE(is_used("HOME", root_ / ".cache" / "raddle"));
  EXPECT_TRUE(is_used("TMPDIR", root_ / ("raddle-" + std::to_string(geteuid()))));
}

TEST_F(DiskCache, AFailedCompilationIsNotRemembered) {
  const auto fail = []() -> std::string { throw Error(Error::Kind::failed, "no"); };
  EXPECT_THROW(cached_compile({"kernel", "text", 90}, "compiler", fail), Error);
  expect_repair();
}

TEST_F(DiskCache, ThreadsCompileOneKernelOnce) {
  std::latch gate(8);
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      gate.arrive_and_wait();
      const std::string bytes = cached_compile({"kernel", "text", 90}, "compiler", [&] {
        ++compilations_;
        std::this_thread::sleep_for(std::chrono::milliseconds(50));  // lets the others arrive meanwhile
        return payload_;
      });
      EXPECT_TRUE(bytes == payload_);
    });
  }
  threads.clear();
  EXPECT_EQ(compilations_, 1);
}

TEST_F(DiskCache, DistinctKernelsCompileAtTheSameTime) {
  std::latch both_inside(2);  // a lock around all compilations would hang here
  const auto compile = [&](const char* name) {
    return cached_compile({name, "text", 90}, "compiler", [&] {
      both_inside.arrive_and_wait();
      return name;
    });
  };
  const std::jthread other([&] { EXPECT_EQ(compile("first"), "first"); });
  EXPECT_EQ(compile("second"), "second");
}

TEST_F(DiskCache, AChildForkedDuringACompilationGetsItsResult) {
  std::latch started(1);
  std::latch forked(1);
  const std::jthread compiler([&] {
    cached_compile({"kernel", "text", 90}, "compiler", [&] {
      started.count_down();
      forked.wait();
      return payload_;
    });
  });
  started.wait();
  const pid_t child = spawn([&] {
    alarm(30);
    return fetch() && compilations_ == 0;
  });
  forked.count_down();
  EXPECT_EQ(status_of(child), 0);
}

TEST_F(DiskCache, AProcessKilledWhileItCompilesBlocksNobody) {
  const auto die = []() -> std::string { return std::to_string(raise(SIGKILL)); };
  ASSERT_TRUE(WIFSIGNALED(status_of(spawn([&] {
    return cached_compile({"kernel", "text", 90}, "compiler", die).empty();
  }))));
  EXPECT_EQ(status_of(spawn([&] {
              alarm(30);
              return fetch();
            })),
            0);
  EXPECT_EQ(files().size(), 1);
}

TEST_F(DiskCache, PastItsLimitItDropsWhatWasUsedLongestAgo) {
  setenv("RADDLE_CACHE_MB", "1", 1);  // for three entries
  const auto age = [&] {
    for (const fs::path& file : files()) fs::last_write_time(file, fs::last_write_time(file) - std::chrono::minutes(1));
  };
  for (const char* name : {"first", "second", "third", "first", "fourth"}) {
    EXPECT_TRUE(fetch({name, "text", 90}));
    age();
  }
  EXPECT_EQ(compilations_, 4);
  for (const std::string name : {"first", "second", "third", "fourth"}) {
    EXPECT_EQ(find_cached({name, "text", 90}, "compiler").has_value(), name != "second") << name;
  }
}

TEST_F(DiskCache, ItDropsNoFileButItsOwn) {
  fetch();
  for (const char* name : {"notes.txt", "mine.kernel", "mine-0123.kernel"}) std::ofstream(folder_ / name) << payload_;
  setenv("RADDLE_CACHE_MB", "0", 1);
  EXPECT_TRUE(fetch({"other", "text", 90}));
  EXPECT_EQ(files().size(), 3);
  for (const char* name : {"notes.txt", "mine.kernel", "mine-0123.kernel"}) EXPECT_TRUE(fs::exists(folder_ / name));
}

TEST_F(DiskCache, SixteenProcessesThatEvictEachOthersEntriesGetWholeOnes) {
  setenv("RADDLE_CACHE_MB", "1", 1);
  race([&] {
    for (int step = 0; step < 12; ++step) {
      if (!fetch({"kernel" + std::to_string((getpid() + step) % 7), "text", 90})) return false;
    }
    return true;
  });
  EXPECT_LE(files().size(), 3);
}

TEST_F(DiskCache, ALimitThatIsNoNumberIsRefusedAndDropsNothing) {
  fetch();
  for (const char* text : {"-1", "1G", "0.5", " 1", "99999999999"}) {
    setenv("RADDLE_CACHE_MB", text, 1);
    EXPECT_THROW(fetch({"other", "text", 90}), Error) << text;
  }
  EXPECT_EQ(files().size(), 1);
}

}  // namespace
}  // namespace raddle::detail
