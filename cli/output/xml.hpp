// XML, SVG and HTML, as trees. Boost writes them, so that text stays text.
#pragma once

#include <boost/property_tree/xml_parser.hpp>

#include "cli/text/text.hpp"

namespace raddle::detail::cli {

using Xml = boost::property_tree::ptree;
using Attributes = std::initializer_list<std::pair<const char*, Text>>;

/// Leaves out the attributes that are empty.
inline Xml& set(Xml& element, Attributes attributes) {
  for (const auto& [name, value] : attributes) {
    if (!value.text.empty()) element.put(std::string("<xmlattr>.") + name, printable(value.text));
  }
  return element;
}

/// Appends an element.
inline Xml& add(Xml& parent, const char* tag, std::string_view text = "", Attributes attributes = {}) {
  return set(parent.add_child(tag, Xml(printable(text))), attributes);
}

/// The elements of `document`, with no declaration before them.
inline std::string markup(const Xml& document) {
  std::ostringstream stream;
  write_xml(stream, document, boost::property_tree::xml_writer_make_settings<std::string>(' ', 1));
  return std::string(stream.view().substr(stream.view().find('\n') + 1));
}

}  // namespace raddle::detail::cli
