#pragma once

#include <string>

#include "core/file.h"

namespace upslope {

// The content as UTF-8 with no byte-order mark. It may be UTF-8 or UTF-16, as Notepad saves it.
std::string decode_text(const SharedBytes& file);

}  // namespace upslope
