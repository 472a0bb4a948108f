#pragma once

#include <optional>
#include <string>

#include "core/file.h"

namespace upslope::gpu {

// One compiled kernel in the disk cache, with its source beside it. The binary's file starts with a
// checksum. If the cache cannot be read or written, kernels are simply compiled again.
class CacheEntry {
 public:
  CacheEntry(const std::string& compiler, const std::string& source);

  // Nothing if it is missing or damaged.
  std::optional<std::string> read() const;
  void write(const std::string& binary) const;

 private:
  const std::string& source_;
  Path stem_;
};

}  // namespace upslope::gpu
