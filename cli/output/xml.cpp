#include "cli/output/xml.hpp"

#include <boost/property_tree/xml_parser.hpp>
#include <sstream>

namespace raddle::detail::cli {

void set(Xml& element, Attributes attributes) {
  for (const auto& [name, value] : attributes) {
    if (!value.text.empty()) element.put(std::string("<xmlattr>.") + name, printable(value.text));
  }
}

Xml& add(Xml& parent, const char* tag, std::string_view text, Attributes attributes) {
  Xml& element = parent.add_child(tag, Xml(printable(text)));
  set(element, attributes);
  return element;
}

std::string markup(const Xml& document) {
  std::ostringstream stream;
  boost::property_tree::write_xml(stream, document,
                                  boost::property_tree::xml_writer_make_settings<std::string>(' ', 1));
  const std::string text = std::move(stream).str();
  return text.substr(text.find('\n') + 1);
}

}  // namespace raddle::detail::cli
