// Reads and writes .om files. docs/om-format.md specifies the format.
#pragma once

#include "core/file.h"
#include "graph/graph.h"

namespace upslope {

// Writes the oldest format version that can hold the graph. If that fails, `path` is left as it
// was.
void write_om(const Graph& graph, const Path& path);
// The same for the variants of one model (choices.h). The metadata is the first one's.
void write_om(std::span<const Graph> variants, const Path& path);

// Verifies every checksum. The graph's constants point into `file`, and keep it alive.
std::vector<Graph> read_om_variants(const SharedBytes& file);
// Only the first variant.
Graph read_om(const SharedBytes& file);

// True for our files and for Huawei's, which read_om refuses with advice.
bool looks_like_om(const SharedBytes& file);
bool is_huawei_om(const SharedBytes& file);

}  // namespace upslope
