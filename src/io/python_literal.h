#pragma once

#include <string>
#include <string_view>

namespace upslope {

// Translates a Python literal of dicts, lists, tuples and strings to JSON, keeping its line
// numbers. Numbers become strings, so that they can be keys. Any other text is copied, for the JSON
// parser to refuse.
std::string python_literal_as_json(std::string_view text);

}  // namespace upslope
