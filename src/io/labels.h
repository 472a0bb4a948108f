#pragma once

#include <string>
#include <vector>

#include "core/file.h"

namespace upslope {

// Reads the name of each class. The file may be:
// - text, with one label on each line;
// - JSON: a Hugging Face config.json (its id2label), a list, or an object keyed by class number;
// - a Python list or dict, such as {0: 'tench', 1: 'goldfish'}.
std::vector<std::string> read_labels(const Path& path);

}  // namespace upslope
