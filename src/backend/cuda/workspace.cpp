#include "src/backend/cuda/workspace.hpp"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "src/backend/cuda/resources.hpp"
#include "src/core/registry.hpp"

namespace raddle::detail::cuda {
namespace {

/// The pool gives what it holds beyond this back to the system at the program's next synchronisation.
constexpr cuuint64_t kPoolKeepsBytes = Workspaces::kKeptStreams * Workspaces::kLargestKept + (64 << 20);

std::optional<Capture> capture_of(CUstream stream) {
  Capture capture{.stream = stream};
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  RADDLE_CUDA(cuStreamGetCaptureInfo, stream, &status, &capture.id, &capture.graph, nullptr, nullptr);
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) return std::nullopt;
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) throw_driver_error(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "capturing");
  if (stream == CU_STREAM_PER_THREAD) capture.thread = std::this_thread::get_id();
  return capture;
}

/// Small buffers come in few sizes, so that a rising series of requests causes few allocations.
std::size_t size_class(std::size_t bytes) {
  return bytes > Workspaces::kLargestKept ? bytes : std::bit_ceil(std::max(bytes, std::size_t{1} << 20));
}

CUmemoryPool make_pool(int device) {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device;
  CUmemoryPool pool = nullptr;
  check(driver().cuMemPoolCreate(&pool, &properties), "making a memory pool (Options::workspace needs none)");
  cuuint64_t threshold = kPoolKeepsBytes;
  RADDLE_CUDA(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
  int allowed = 0;  // or the pool could make one stream wait for another, to reuse its memory
  RADDLE_CUDA(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &allowed);
  return pool;
}

}  // namespace

Workspaces::Lease::Lease(Workspaces& workspaces, std::size_t bytes, CUstream stream) : stream_(stream) {
  if (const std::optional<Capture> capture = capture_of(stream)) {
    held_ = workspaces.graphs_.lock();
    memory_ = workspaces.graphs_.get(*capture, size_class(bytes));
    return;
  }
  // If another thread is queueing on this stream, its launches and ours may interleave: then we need our own memory.
  KeptBuffer* kept = bytes <= kLargestKept ? workspaces.kept_buffer(stream) : nullptr;
  if (kept != nullptr) held_ = std::unique_lock(kept->mutex, std::try_to_lock);
  if (kept == nullptr || !held_) {
    memory_ = workspaces.allocate(bytes, stream);
    return;
  }
  if (kept->bytes < bytes) workspaces.grow(*kept, size_class(bytes), stream);
  memory_ = kept->memory;
}

// NOLINTNEXTLINE(bugprone-exception-escape): the driver has started, since there is a lease.
Workspaces::Lease::~Lease() {
  if (held_) return;
  const RelaxedCaptureScope relaxed;
  driver_.cuMemFreeAsync(device_address(memory_), stream_);  // fails only with the context, which later calls report
}

void Workspaces::collect_garbage(CUstream stream) {
  if (graphs_.has_garbage() && !capture_of(stream)) graphs_.collect_garbage(stream);
}

Workspaces::KeptBuffer* Workspaces::kept_buffer(CUstream stream) {
  if (!keeps_buffers_) return nullptr;
  if (stream == CU_STREAM_PER_THREAD) return nullptr;  // short-lived threads would use up the places
  unsigned long long id = 0;
  RADDLE_CUDA(cuStreamGetId, stream, &id);
  for (KeptBuffer& kept : kept_) {
    unsigned long long holder = kept.stream_id_plus_one.load();
    if (holder == 0 && kept.stream_id_plus_one.compare_exchange_strong(holder, id + 1)) return &kept;
    if (holder == id + 1) return &kept;
  }
  return nullptr;
}

void Workspaces::grow(KeptBuffer& kept, std::size_t bytes, CUstream stream) {
  const RelaxedCaptureScope relaxed;
  kept.bytes = 0;
  if (void* old = std::exchange(kept.memory, nullptr)) RADDLE_CUDA(cuMemFreeAsync, device_address(old), stream);
  kept.memory = allocate(bytes, stream);
  kept.bytes = bytes;
}

void* Workspaces::allocate(std::size_t bytes, CUstream stream) const {
  const RelaxedCaptureScope relaxed;                      // another thread may be capturing in global mode
  static auto& pools = *new Registry<int, CUmemoryPool>;  // a pool belongs to its GPU, and outlives any context
  CUmemoryPool pool = pools.find_or_make(device_, [this] { return make_pool(device_); });
  CUdeviceptr address = 0;
  check_allocation(driver().cuMemAllocFromPoolAsync(&address, bytes, pool, stream), bytes, "the workspace");
  return device_pointer(address);
}

}  // namespace raddle::detail::cuda
