#pragma once

#include <optional>
#include <string>

#include "core/file.h"

namespace upslope::gpu {

// One compiled kernel on disk, with its source beside it. A cache that cannot be used is no error.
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
