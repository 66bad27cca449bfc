#include "src/backend/sim/fault.hpp"

#include "src/backend/sim/user_library.hpp"

namespace raddle::detail::sim {

void throw_fault(fmt::string_view format, fmt::format_args arguments) { throw Fault(fmt::vformat(format, arguments)); }

std::string thread_of(const Actor& actor) {
  if (actor.naming == nullptr) {
    return fmt::format("block {}, warp {}, lane {}", actor.block, actor.thread / kWarpSize, actor.thread % kWarpSize);
  }
  const auto text = [](int index, Index3 box) {
    const auto [x, y, z] = coordinates_of(index, box);
    if (box.z > 1) return fmt::format("({}, {}, {})", x, y, z);
    return box.y > 1 ? fmt::format("({}, {})", x, y) : std::to_string(x);
  };
  return fmt::format("thread {} of block {}", text(actor.thread, actor.naming->block),
                     text(actor.block, actor.naming->grid));
}

std::string line_of(const Actor& actor) {
  if (actor.site.line != Site::kCode) return fmt::format("{}:{}", actor.site.file, actor.site.line);
  const SourceLine found = actor.naming->library.lines_of({actor.site}).front();
  return fmt::format("{}:{}", found.file, found.line);
}

std::string place_of(const Actor& actor) { return fmt::format("{}, at {}", thread_of(actor), line_of(actor)); }

std::string describe(const Actor& actor) { return fmt::format("{} ({})", actor.instruction, place_of(actor)); }

}  // namespace raddle::detail::sim
