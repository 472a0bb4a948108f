#pragma once

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace upslope {

// Comments are allowed, since people type these files.
nlohmann::json parse_json(std::string_view text);

}  // namespace upslope
