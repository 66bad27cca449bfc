// XML, SVG and HTML, as trees. Boost writes them, so that text stays text.
#pragma once

#include <boost/property_tree/ptree.hpp>

#include "cli/text/text.hpp"

namespace raddle::detail::cli {

using Xml = boost::property_tree::ptree;
using Attributes = std::initializer_list<std::pair<const char*, Text>>;

/// Leaves out the attributes that are empty.
void set(Xml& element, Attributes attributes);
/// Appends an element.
Xml& add(Xml& parent, const char* tag, std::string_view text = "", Attributes attributes = {});
/// The elements of `document`, with no declaration before them.
std::string markup(const Xml& document);

}  // namespace raddle::detail::cli
