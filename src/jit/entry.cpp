#include "src/jit/entry.hpp"

#include <sys/stat.h>

#include "src/core/digest.hpp"
#include "src/core/registry.hpp"
#include "src/jit/per_process.hpp"

namespace raddle::detail {
namespace {

constexpr std::string_view kFormat = "raddle cache 1";
constexpr off_t kLargestEntry = off_t{1} << 28;

std::string checksum(std::string_view key, std::string_view payload) { return Digest().add(key).add(payload).hex(); }

/// Kernels share most of their headers, so each is hashed once.
const std::string& digest_of(const EmbeddedHeader& header) {
  auto& digests = of_this_process<Registry<std::string_view, std::string>>();
  return digests.find_or_make(header.path, [&] { return checksum(header.path, header.text); });
}

}  // namespace

std::string entry_key(const KernelSource& source, std::string_view compiler) {
  Digest digest;
  for (const EmbeddedHeader& header : headers_of(source)) digest.add(digest_of(header));
  return digest.add(kFormat).add(compiler).add(std::to_string(source.arch)).add(source.name).add(source.text).hex();
}

std::optional<std::string> read_entry(const File& file, std::string_view key) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0) return std::nullopt;
  if (status.st_size < static_cast<off_t>(Digest::kHexDigits) || status.st_size > kLargestEntry) return std::nullopt;
  std::string sum(Digest::kHexDigits, '\0');
  std::string payload(static_cast<std::size_t>(status.st_size) - sum.size(), '\0');
  if (!move_all(read, file.get(), sum) || !move_all(read, file.get(), payload)) return std::nullopt;
  return sum == checksum(key, payload) ? std::optional(std::move(payload)) : std::nullopt;
}

bool write_entry(const File& file, std::string_view key, const std::string& payload) {
  const std::string bytes = checksum(key, payload) + payload;
  return move_all(write, file.get(), bytes);
}

}  // namespace raddle::detail
