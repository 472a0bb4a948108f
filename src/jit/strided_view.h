// Finds view operators for a view that is known only by its strides.
#pragma once

#include <optional>
#include <vector>

#include "ops/dispatch/op.h"

namespace upslope::jit {

// One call of a view operator.
struct ViewStep {
  const Op* op = nullptr;
  Attrs attrs;
};

// The steps that take `view` of the dense tensor `whole`. `offset` is the distance from the first
// element of the one to that of the other, in elements. Nothing if the view's axes interleave,
// which no chain of slices and permutations makes them do.
std::optional<std::vector<ViewStep>> steps_to_view(const Layout& whole, const Layout& view,
                                                   int64_t offset);

}  // namespace upslope::jit
