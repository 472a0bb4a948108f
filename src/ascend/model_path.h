#pragma once

#include "core/file.h"

namespace upslope {

// Programs hard-code their model's path, and a board needs Huawei's own file there. If that is
// what `path` holds, our file is NAME.upslope.om beside it; else it is `path`.
Path our_file_for(const Path& path);

// The file to open for `path`: ours beside a Huawei file, if it exists.
Path file_to_load(const Path& path);

}  // namespace upslope
