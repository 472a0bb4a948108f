// A loop that builds a result by v = concat(v, piece) would copy all of it on each iteration, and
// need a new plan for each length. If nothing else in the body looks at v, the runtime collects the
// pieces instead, and joins them once.
#pragma once

#include "graph/graph.h"

namespace upslope {

struct Append {
  size_t output = 0;  // v's position among the loop's outputs
  int64_t axis = 0;
};

// Changes the loop's body to return each such v as it came, and to give the piece as a further
// output, after all the others. Returns them in that order.
std::vector<Append> separate_appends(Node& loop);

}  // namespace upslope
