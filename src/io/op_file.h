#pragma once

#include "ops/dispatch/custom.h"

namespace upslope {

// Loads the libraries that a JSON list of custom operators names. An empty path gives none.
CustomOperators load_op_file(const Path& path);

}  // namespace upslope
