// Structure-aware mutations, which keep a file well formed. Random changes to its bytes would
// seldom get past the parser.
#pragma once

#include <string>
#include <string_view>

namespace upslope::fuzz {

std::string mutate_protobuf(std::string_view message, unsigned seed);
// Throws if the file does not load.
std::string mutate_om(std::string_view file, unsigned seed);

}  // namespace upslope::fuzz
