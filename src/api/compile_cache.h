// Compiled models in the user's cache folder, so that a second start maps an .om file.
//
// An entry is only ever added, replaced or removed whole, and is verified when it is read. So
// processes need no lock, and a damaged entry is only a miss. A cache that cannot be written is no
// error.
#pragma once

#include <optional>

#include "core/file.h"
#include "graph/graph.h"

namespace upslope {

class CompileCache {
 public:
  // Nothing if UPSLOPE_CACHE_MB is 0, or the user has no home.
  static std::optional<CompileCache> open();

  // `key` must tell apart all that this build of Upslope would compile differently.
  std::optional<Graph> load(const std::string& key) const;
  // Then removes the entries that were used longest ago, down to the bounds.
  void store(const std::string& key, const Graph& graph) const;

 private:
  CompileCache(Path folder, uint64_t max_bytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  Path path_for(const std::string& key) const;
  void remove_oldest() const;

  Path folder_;
  uint64_t max_bytes_;
};

}  // namespace upslope
