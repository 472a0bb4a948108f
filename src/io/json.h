#pragma once

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace upslope {

// Parses JSON, and throws an Error that says what is wrong. Comments are allowed, since these files
// are written by hand.
nlohmann::json parse_json(std::string_view text);

}  // namespace upslope
