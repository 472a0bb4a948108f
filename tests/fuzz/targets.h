#pragma once

#include <string>
#include <string_view>

#include "core/file.h"

namespace upslope::fuzz {

// In a folder that lasts as long as the process.
Path scratch(const std::string& name);

// Hands `input` to the parser of that name, and runs whatever loads. Only an Error may refuse it.
// The names are om, onnx, caffe, npy, aipp and flags.
void run_target(const std::string& name, std::string_view input);

}  // namespace upslope::fuzz
