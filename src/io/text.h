#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/file.h"

namespace upslope {

// The content as UTF-8 with no byte-order mark. It may be UTF-8 or UTF-16, as Notepad saves it.
std::string decode_text(const SharedBytes& file);

// Lines may end in LF, CRLF or CR.
std::vector<std::string_view> split_lines(std::string_view text);

// Without the spaces at its ends, no-break ones included.
std::string_view trim(std::string_view text);

}  // namespace upslope
