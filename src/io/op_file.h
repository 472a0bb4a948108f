#pragma once

#include "ops/dispatch/custom.h"

namespace upslope {

// Reads an op file, a JSON list of custom operators, and loads their shared libraries. An empty
// path gives no operators.
CustomOperators load_op_file(const Path& path);

}  // namespace upslope
