#pragma once

#include <string>
#include <string_view>

namespace upslope {

// A Python literal of dicts, lists, tuples and strings, as JSON on the same lines. Numbers become
// strings, so that they can be keys. Other text is passed on, for the JSON parser to refuse.
std::string python_literal_as_json(std::string_view text);

}  // namespace upslope
