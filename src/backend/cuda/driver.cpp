#include "src/backend/cuda/driver.hpp"

#include <fmt/core.h>
#include <pthread.h>

#include <atomic>
#include <string>
#include <vector>

#include "raddle/error.hpp"
#include "raddle/view.hpp"
#include "src/jit/shared_library.hpp"

// What is allocated here is never freed, so that calls from exit handlers and from threads that outlive main() work.

namespace raddle::detail::cuda {
namespace {

constexpr int kOldestDriver = 12000;
constexpr const char* kAdvice = "install an NVIDIA driver of release 525 (CUDA 12.0) or later";

std::atomic<bool> forked{false};

const SharedLibrary& library() {
  static const auto* const opened = new SharedLibrary("libcuda.so.1");
  return *opened;
}

[[noreturn]] void throw_unavailable(const std::string& message) { throw Error(Error::Kind::unavailable, message); }

std::string describe(const Driver& functions, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  functions.cuGetErrorName(result, &name);
  functions.cuGetErrorString(result, &text);
  if (name == nullptr || text == nullptr) return fmt::format("CUDA error {}", static_cast<int>(result));
  return fmt::format("{} ({})", text, name);
}

Driver resolve_functions() {
  if (!library()) throw_unavailable(fmt::format("no CUDA driver was found ({}): {}", library().error(), kAdvice));
  const int found = driver_version();
  if (found == 0) throw_unavailable(fmt::format("{} is not a working CUDA driver: {}", library().path(), kAdvice));
  if (found < kOldestDriver) {
    throw_unavailable(fmt::format("the driver runs only CUDA {}.{}: {}", found / 1000, found % 1000 / 10, kAdvice));
  }

  PFN_cuGetProcAddress_v12000 get_address = nullptr;
  library().bind("cuGetProcAddress_v2", get_address);
  const auto find = [&](const char* name, int version) {
    void* address = nullptr;
    CUdriverProcAddressQueryResult status{};
    const CUresult result = get_address(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, &status);
    return result == CUDA_SUCCESS ? address : nullptr;
  };
  const auto resolve = [&](const char* name) {
    if (void* const address = find(name, kOldestDriver)) return address;
    throw_unavailable(fmt::format("the CUDA driver lacks {}: {}", name, kAdvice));
  };
  Driver functions;
#define RADDLE_RESOLVE(name, version) functions.name = reinterpret_cast<PFN_##name##_v##version>(resolve(#name));
  RADDLE_DRIVER_FUNCTIONS(RADDLE_RESOLVE)
#undef RADDLE_RESOLVE
#define RADDLE_FIND(name, version) functions.name = reinterpret_cast<PFN_##name##_v##version>(find(#name, version));
  RADDLE_NEWER_FUNCTIONS(RADDLE_FIND)
#undef RADDLE_FIND
  return functions;
}

/// The outcome of the one attempt to start CUDA.
struct Startup {
  Driver functions;
  std::string failure;

  Startup() {
    try {
      functions = resolve_functions();
    } catch (const Error& error) {
      failure = error.what();
      return;
    }
    CUresult result = functions.cuInit(0);
    if (result == CUDA_SUCCESS) result = functions.cuDeviceGetCount(&functions.device_count);
    if (result != CUDA_SUCCESS) {
      failure = "the CUDA driver did not start: " + describe(functions, result);
      return;
    }
    pthread_atfork(nullptr, nullptr, [] { forked.store(true, std::memory_order_relaxed); });
  }
};

}  // namespace

const Driver& driver() {
  static const auto* const startup = new Startup;
  if (!startup->failure.empty()) throw_unavailable(startup->failure);
  if (forked.load(std::memory_order_relaxed)) {
    throw_unavailable("CUDA cannot be used in the forked child of a process that has used it: spawn the child instead");
  }
  return startup->functions;
}

int driver_version() noexcept {
  const auto get_version = reinterpret_cast<PFN_cuDriverGetVersion_v2020>(library().find("cuDriverGetVersion"));
  int version = 0;
  return get_version != nullptr && get_version(&version) == CUDA_SUCCESS ? version : 0;
}

void throw_driver_error(CUresult result, std::string_view what) {
  throw Error(result == CUDA_ERROR_OUT_OF_MEMORY ? Error::Kind::out_of_memory : Error::Kind::failed,
              fmt::format("{} failed: {}", what, describe(driver(), result)));
}

void check_allocation(CUresult result, std::size_t bytes, const char* purpose) {
  if (result == CUDA_SUCCESS) return;
  if (result != CUDA_ERROR_OUT_OF_MEMORY) {
    throw_driver_error(result, fmt::format("allocating {} bytes for {}", bytes, purpose));
  }
  throw Error(Error::Kind::out_of_memory, fmt::format("out of GPU memory: {} needs {} bytes", purpose, bytes));
}

CUdevice device_handle(int index) {
  const int count = driver().device_count;
  if (index < 0 || index >= count) {
    throw Error(Error::Kind::invalid_argument,
                fmt::format("the device is cuda:{}, but its index must be from 0 to {}", index, count - 1));
  }
  CUdevice device = 0;
  RADDLE_CUDA(cuDeviceGet, &device, index);
  return device;
}

int device_attribute(int index, CUdevice_attribute attribute) {
  int value = 0;
  RADDLE_CUDA(cuDeviceGetAttribute, &value, attribute, device_handle(index));
  return value;
}

CUcontext primary_context(int index) {
  const auto count = static_cast<std::size_t>(driver().device_count);
  static auto& contexts = *new std::vector<std::atomic<CUcontext>>(count);
  const auto slot = static_cast<std::size_t>(index);
  CUcontext context = slot < count ? contexts[slot].load(std::memory_order_acquire) : nullptr;
  if (context == nullptr) {
    // Threads that race here all get the same handle.
    RADDLE_CUDA(cuDevicePrimaryCtxRetain, &context, device_handle(index));
    contexts[slot].store(context, std::memory_order_release);
  }
  return context;
}

}  // namespace raddle::detail::cuda

int raddle::cuda_device_count() noexcept {
  try {
    return detail::cuda::driver().device_count;
  } catch (const std::exception&) {
    return 0;
  }
}
