// Recognises a file by its magic number, whatever its name.
#pragma once

#include <string>

#include "core/file.h"

namespace upslope {

enum class FileKind : uint8_t { jpeg, png, webp, bmp, npy, other };

FileKind kind_of(const SharedBytes& file);

// A phrase for error messages, such as "a PNG image". Empty if the content is not recognised.
std::string describe_content(const SharedBytes& file);

// Throws "this is a PNG image, not {wanted}", or "this is not {wanted}" if it is not recognised.
[[noreturn]] void fail_wrong_kind(const SharedBytes& file, std::string_view wanted);

}  // namespace upslope
