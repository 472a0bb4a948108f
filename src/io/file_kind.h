#pragma once

#include <string>

#include "core/file.h"

namespace upslope {

enum class FileKind : uint8_t { jpeg, png, webp, bmp, npy, other };

FileKind kind_of(const SharedBytes& file);

// "a PNG image", for telling users what they gave us. Empty if the content is not recognised.
std::string describe_content(const SharedBytes& file);

// Throws "this is a PNG image, not {wanted}", or as much of that as is known.
[[noreturn]] void fail_wrong_kind(const SharedBytes& file, std::string_view wanted);

}  // namespace upslope
