#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace upslope {

// A 128-bit hash as 32 hexadecimal digits, for the keys of caches. It is not cryptographic.
std::string digest_of(std::span<const std::byte> bytes);
inline std::string digest_of(std::string_view text) {
  return digest_of(std::as_bytes(std::span(text)));
}

}  // namespace upslope
