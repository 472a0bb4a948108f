#pragma once

#include <string>
#include <string_view>

#include "core/file.h"

namespace upslope::fuzz {

// A path in a temporary folder that is removed when the process ends.
Path scratch(const std::string& name);

// Hands `input` to the parser of that name, and runs whatever loads. Only an Error may refuse it.
// The names are om, onnx, caffe, npy, aipp and flags.
void run_target(const std::string& name, std::string_view input);

}  // namespace upslope::fuzz
