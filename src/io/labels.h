#pragma once

#include <string>
#include <vector>

#include "core/file.h"

namespace upslope {

// The name of each class, from a text file with one to a line, or from JSON: a hub's config.json
// (its id2label), a list, or an object keyed by class number. Python's literal for the last two,
// such as {0: 'tench', 1: 'goldfish'}, will do as well.
std::vector<std::string> read_labels(const Path& path);

}  // namespace upslope
