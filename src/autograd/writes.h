// In-place writes, and the views that they affect.
//
// A write is recorded as the out-of-place operator, then a scatter of its result into the target's
// base. For v = x[2:4], v.mul_(y) gives x the history WriteFunction(x, v * y).
//
// A base does not know its views, so they catch up lazily. The base counts its recorded writes, and
// a view whose own count differs is stale. When it is next used, it gets the history
// ViewFunction(base). Both nodes work from strides and offsets, so they serve any chain of view
// operators.
//
// A view with a `view_origin` (one made under no_grad, or returned by a Function) has a history
// that does not follow from its base's. Recording a write to it is an error.
#pragma once

#include <string_view>

#include "autograd/node.h"

namespace upslope {
struct Scatter;
}

namespace upslope::autograd {

// An in-place operator: overwrites the target with the result of `compute`, which may read it, and
// records the write if need be. `op` names the operator in errors.
void update(std::string_view op, const Tensor& target, FunctionRef<Tensor()> compute);
// The same, but faster where `compute` makes its result in one elementwise call. If it makes more,
// it may be run twice.
void update_elementwise(std::string_view op, const Tensor& target, FunctionRef<Tensor()> compute);

// Calls the function that it is given, and may translate its errors.
using Guard = FunctionRef<void(FunctionRef<void()>)>;
// update() of a scatter's source. Where it can, it writes only the elements that change. `guard`
// runs the part that meets the indices.
void update_by_scatter(std::string_view op, const Scatter& scatter, Guard guard);

// False if the memory is read-only, or if several elements share one address.
bool is_writable(const Tensor& target);
// Throws unless a write to the target can be recorded. The message starts with `op`.
void check_recordable_write(std::string_view op, const Tensor& target);
// Records that the target now holds `value`, which has its type and shape. Copies no data.
void record_write(const Tensor& target, const Tensor& value);

// Gives a stale view a new history, derived from its base's.
void rebuild_view_history(const Tensor& view);

}  // namespace upslope::autograd
