// What the fuzzers share. Each defines `fuzz`, which may refuse its input but must not crash, hang or break a rule.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

void fuzz(std::string_view input);

inline void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "broken rule: %s\n", rule);
  std::abort();
}

// NOLINTNEXTLINE(misc-definitions-in-headers): a fuzzer has one source file
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
