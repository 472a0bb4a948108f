#pragma once

#include <xxhash.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

namespace upslope {

static_assert(std::endian::native == std::endian::little, ".om files are mapped as little-endian");

inline constexpr std::array<char, 8> kOmMagic = {'\x89', 'U', 'P', 'S', 'L', 'O', 'P', 'E'};
inline constexpr uint32_t kOmVersion = 1;
inline constexpr int64_t kOmAlignment = 64;
// What a stored size is when it stands for the first entry of the table of expressions.
inline constexpr int64_t kOmFirstExpression = std::numeric_limits<int64_t>::min();

// The graph section follows it, and the weights follow that.
struct OmHeader {
  std::array<char, 8> magic = kOmMagic;
  uint32_t version = kOmVersion;
  uint32_t reserved = 0;
  uint64_t file_bytes = 0;
  uint64_t graph_bytes = 0;  // with its padding
  uint64_t graph_checksum = 0;
  uint64_t weights_bytes = 0;
  uint64_t reserved_too = 0;
  uint64_t header_checksum = 0;  // of the fields above
};
static_assert(sizeof(OmHeader) == kOmAlignment);

inline uint64_t om_checksum(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

inline uint64_t checksum_of(const OmHeader& header) {
  return om_checksum(
      std::as_bytes(std::span(&header, 1)).first(offsetof(OmHeader, header_checksum)));
}

}  // namespace upslope
