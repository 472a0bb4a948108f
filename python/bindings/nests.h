// The arguments and results of a jitted function, as nests of tensors and other values.
//
// A nest is made of tuples, lists, dicts and dataclasses. Flattening it gives its tensors, and an
// outline: a tuple that describes all the rest. Two outlines are equal if the nests differ only in
// their tensors, so an outline is also the key of a cache.
#pragma once

#include "bindings/casters.h"
#include "ops/dispatch/op.h"

namespace upslope::python {

struct FlatNest {
  nb::tuple outline;
  Tensors tensors;
  // The values in it that may have state or code of their own: all but numbers, strings and None.
  SmallVector<nb::object, 2> objects;
  bool has_arrays = false;  // whether any of the tensors stands for a NumPy array
};

// With `takes_arrays`, a NumPy array counts as a tensor over its memory.
FlatNest flatten_nests(std::span<const nb::handle> values, bool takes_arrays);
// A tuple of the values that `nest` was made from, with these tensors in place of its own.
nb::tuple rebuild_nests(const FlatNest& nest, TensorSpan tensors);

}  // namespace upslope::python
