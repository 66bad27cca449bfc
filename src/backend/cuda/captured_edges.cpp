#include "src/backend/cuda/captured_edges.hpp"

#include <algorithm>
#include <optional>
#include <span>

namespace raddle::detail::cuda {
namespace {

using Nodes = std::span<const CUgraphNode>;

/// The last node that this thread's calls have captured. It is only compared, so it may be gone.
thread_local CUgraphNode last_own_node = nullptr;

/// The nodes that the next one on `stream` will follow. Nothing outside a capture.
std::optional<Nodes> newest_nodes(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUgraphNode* nodes = nullptr;
  std::size_t count = 0;
  const CUresult result = driver().cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &count);
  if (result != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return std::nullopt;
  return Nodes(nodes, count);
}

/// Another library's kernel that starts early is likely to let the next one do so too.
bool starts_early([[maybe_unused]] CUgraphNode node) {
#if CUDA_VERSION >= 12040
  CUgraphNode before = nullptr;
  CUgraphEdgeData edge{};
  std::size_t count = 1;
  const auto get_edges = driver().cuGraphNodeGetDependencies;
  if (get_edges != nullptr && get_edges(node, &before, &edge, &count) == CUDA_SUCCESS)
    return count > 0 && edge.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
#endif
  return true;
}

}  // namespace

CapturedEdges::CapturedEdges(CUstream stream) : stream_(stream) {
  const std::optional<Nodes> nodes = newest_nodes(stream);
  is_captured_ = nodes.has_value();
  may_start_early_ = !nodes || std::ranges::any_of(*nodes, [](CUgraphNode node) {
    return node == last_own_node || starts_early(node);
  });
}

void CapturedEdges::finish() const {
  if (!is_captured_) return;
  for (CUgraphNode node : newest_nodes(stream_).value_or(Nodes())) last_own_node = node;
}

}  // namespace raddle::detail::cuda
