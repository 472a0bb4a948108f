// The arguments and results of a jitted function, as nests of tensors and other values.
//
// A nest is made of tuples, lists, dicts, and records such as dataclasses. Flattening it gives its
// tensors, and an outline: a tuple that describes all the rest. Two outlines are equal if the nests
// differ only in their tensors, so an outline is also the key of a cache.
#pragma once

#include "bindings/casters.h"
#include "ops/dispatch/op.h"

namespace upslope::python {

struct FlatNest {
  nb::tuple outline;
  Tensors tensors;
  // The values in it that may have state or code of their own: all but numbers, strings and None.
  SmallVector<nb::object, 2> objects;
  Shape sizes;              // the symbolic ones in it
  Tensors with_attributes;  // those of `tensors` to which a user has given attributes
  bool has_arrays = false;  // whether any of the tensors stands for a NumPy array
};

// A NumPy array counts as a tensor over its memory. Dataclasses, namespaces, mappings and slices
// are records, and any other object stands for itself.
FlatNest flatten_arguments(nb::handle args, nb::handle kwargs);
// Each call must get objects of its own, so all that can be copied are records, except those whose
// addresses are in `older`.
FlatNest flatten_result(nb::handle result, nb::handle older);
// A tuple of the values that `nest` was made from, with these tensors and sizes in place of its
// own.
nb::tuple rebuild_nests(const FlatNest& nest, TensorSpan tensors, const Shape& sizes = {});

}  // namespace upslope::python
