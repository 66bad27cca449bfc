#include "cli/text/text.hpp"

#include <iconv.h>

#include <boost/locale/utf.hpp>

namespace raddle::detail::cli {
namespace {

constexpr std::string_view kByteOrderMark = "\ufeff";
constexpr std::string_view kReplacement = "\ufffd";

/// A unit that stands for no character becomes U+FFFD.
std::string to_utf8(std::string bytes, const char* encoding, std::size_t unit) {
  iconv_t const converter = iconv_open("UTF-8", encoding);
  if (converter == reinterpret_cast<iconv_t>(-1)) throw std::system_error(errno, std::generic_category(), encoding);
  std::string text(3 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  std::size_t left = bytes.size();
  std::size_t room = text.size();
  for (; iconv(converter, &from, &left, &to, &room) != 0 && errno == EILSEQ; from += unit, left -= unit) {
    to += kReplacement.copy(to, room);
    room -= kReplacement.size();
  }
  iconv_close(converter);
  return text.substr(0, text.size() - room);
}

std::string_view as_windows_1252(unsigned char byte) {
  static std::array<std::string, 256> known;
  if (known[byte].empty()) known[byte] = to_utf8({static_cast<char>(byte)}, "WINDOWS-1252", 1);
  return known[byte];
}

/// Each byte that starts no character of XML's becomes what `stray` makes of it.
std::string valid_utf8(std::string_view text, std::string_view (*stray)(unsigned char)) {
  namespace utf = boost::locale::utf;
  std::string result;
  for (auto next = text.begin(); next != text.end();) {
    const auto first = next;
    const utf::code_point code = utf::utf_traits<char>::decode(next, text.end());
    const bool valid = utf::is_valid_codepoint(code) && code != 0xfffe && code != 0xffff;
    if (!valid) next = first + 1;
    result += valid ? std::string_view(first, next) : stray(static_cast<unsigned char>(*first));
  }
  return result;
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks[] = {" ", "\t", "\r", "\n", "\u00a0", kByteOrderMark};
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : kBlanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

Words split(std::string_view text, char separator) {
  Words pieces;
  for (std::size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = text.find(separator, start);
    pieces.push_back(trim(text.substr(start, end - start)));
  }
  return pieces;
}

std::string decoded(std::string_view bytes) {
  if (bytes.starts_with(kByteOrderMark)) bytes.remove_prefix(kByteOrderMark.size());
  // ICU and uchardet guess from statistics, and garble some names in stored suites. Joined files may mix the last two.
  const bool is_utf16 = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  std::string text = is_utf16 ? to_utf8(std::string(bytes), "UTF-16", 2) : valid_utf8(bytes, as_windows_1252);
  if (text.ends_with('\x1a')) text.pop_back();  // DOS's end of file
  std::string lines;
  for (char previous = 0; const char letter : text) {
    if (letter != '\n' || previous != '\r') lines += letter == '\r' ? '\n' : letter;
    previous = letter;
  }
  return lines;
}

std::string printable(std::string_view text) {
  std::string result = valid_utf8(text, [](unsigned char) { return kReplacement; });
  const auto is_control = [](unsigned char letter) { return letter < ' ' || letter == 0x7f; };
  std::ranges::replace_if(result, is_control, ' ');
  return result;
}

}  // namespace raddle::detail::cli
