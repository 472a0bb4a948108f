// Writes in place. To autograd a write is the pure operator, and then a scatter of its result into
// the base; the base's other views are taken again when they are next used.
#pragma once

#include <string_view>

#include "autograd/node.h"

namespace upslope::autograd {

// Replaces the target's elements by the result of `compute`, which may read them.
void update(std::string_view op, const Tensor& target, FunctionRef<Tensor()> compute);

// Whether the memory allows it.
bool is_writable(const Tensor& target);
// Throws, with `op` in front, unless a write to the target can be recorded.
void check_recordable_write(std::string_view op, const Tensor& target);
// Notes that the target's elements are now those of `value`, which has its type and shape.
void record_write(const Tensor& target, const Tensor& value);

// Derives a stale view's history from its base's.
void retake_view(const Tensor& view);

}  // namespace upslope::autograd
