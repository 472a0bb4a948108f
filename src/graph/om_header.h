// What the reader and the writer of .om files share: the header, the versions and the checksums.
#pragma once

#include <xxhash.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>

namespace upslope {

static_assert(std::endian::native == std::endian::little, ".om files are mapped as little-endian");

inline constexpr std::array<char, 8> kOmMagic = {'\x89', 'U', 'P', 'S', 'L', 'O', 'P', 'E'};

// Version 2 is version 1 with a list of required features. A file that requires none is written as
// version 1, so that the first release can read it.
inline constexpr uint32_t kOmFirstVersion = 1;
inline constexpr uint32_t kOmNewestVersion = 2;
// The features that this release has. Each is a primitive that is newer than version 1, by its
// name.
inline constexpr std::array<std::string_view, 4> kOmFeatures = {"if", "det", "dft", "check"};

inline constexpr int64_t kOmAlignment = 64;
// A stored size of kOmFirstExpression + i refers to entry i of the table of expressions.
inline constexpr int64_t kOmFirstExpression = std::numeric_limits<int64_t>::min();

// The file starts with this header. The graph section follows, and then the weights section.
struct OmHeader {
  std::array<char, 8> magic = kOmMagic;
  uint32_t version = kOmFirstVersion;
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
