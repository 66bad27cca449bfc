# Writes OUTPUT, a C++ file that holds the text of HEADERS (paths under ROOT, separated by commas) for the run-time compilers.
string(REPLACE "," ";" headers "${HEADERS}")
set(entries "")
foreach(header IN LISTS headers)
  file(READ "${ROOT}/${header}" text)
  string(REGEX REPLACE "^include/" "" name "${header}")
  string(APPEND entries "    {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"src/jit/source.hpp\"

namespace raddle::detail {

std::span<const EmbeddedHeader> embedded_headers() {
  static constexpr EmbeddedHeader kHeaders[] = {
${entries}  };
  return kHeaders;
}

}  // namespace raddle::detail
")
