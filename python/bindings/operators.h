#pragma once

#include "bindings/tensor.h"

namespace upslope::python {

// Where operators are defined, before they are published.
struct Scopes {
  nb::module_ functions;  // upslope.name(...)
  nb::module_ methods;    // x.name(...)
  nb::module_ both;
};

using Axes = std::optional<Ints>;
using OptionalTensor = std::optional<Tensor>;

// Refuses a plain number that an integer type cannot hold, and which would wrap. Returns `value`.
Tensor fitting(std::string_view op, const Tensor& value, DType dtype);

// Each adds its family.
void define_creation(Scopes& scopes);
void define_elementwise(Scopes& scopes);
void define_layers(Scopes& scopes);
void define_reductions(Scopes& scopes);
void define_shapes(Scopes& scopes);
void define_subscripts(Scopes& scopes);
void define_windows(Scopes& scopes);

}  // namespace upslope::python
