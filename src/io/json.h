#pragma once

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace upslope {

// Comments are allowed, since people type these files.
inline nlohmann::json parse_json(std::string_view text) {
  try {
    return nlohmann::json::parse(text, nullptr, true, /*ignore_comments=*/true);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view cause = error.what();
    fail("the JSON is malformed: {}", cause.substr(cause.find(' ') + 1));
  }
}

}  // namespace upslope
