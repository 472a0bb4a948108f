#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "core/text.h"

namespace upslope::cli {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

void print_error(std::string_view message);
void print_json(const Json& document);
// `alignment` has '<' or '>' for each column.
void print_table(const std::vector<Row>& rows, std::string_view alignment, int indent = 0);

}  // namespace upslope::cli
