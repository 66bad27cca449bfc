// Where things are, found from the running program so that a built tree can be moved. Every test includes this.
#pragma once

namespace raddle::test {

/// Absolute paths.
const char* source_directory();
const char* build_directory();
const char* cli_path();

}  // namespace raddle::test

#define RADDLE_SOURCE_DIR ::raddle::test::source_directory()
#define RADDLE_CLI ::raddle::test::cli_path()
