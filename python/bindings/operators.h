// What the files that bind operators share. They only convert arguments: the arithmetic is in
// src/ops.
//
// An operator's docstring is the `///` comment on the C++ declaration of the same name (see
// write_descriptions.py). A string in its binding is appended to that, for what is true only in
// Python. "@copydoc name" there stands for the comment on a declaration of another name.
#pragma once

#include "bindings/tensor.h"

namespace upslope::python {

// Where operators are defined. Each scope is then published under the names on its right.
struct Scopes {
  nb::module_ functions;   // upslope.name(x)
  nb::module_ methods;     // x.name()
  nb::module_ both;        // upslope.name(x) and x.name()
  nb::module_ layers;      // upslope.name(x) and nn.functional.name(x)
  nb::module_ functional;  // nn.functional.name(x)
  nb::module_ linalg;      // upslope.linalg.name(x)
};

using Axes = std::optional<Ints>;
using OptionalTensor = std::optional<Tensor>;

// C++ takes an undefined tensor where Python takes None.
inline Tensor or_undefined(const OptionalTensor& tensor) { return tensor.value_or(Tensor()); }

// Each adds its family.
void define_creation(Scopes& scopes);
void define_elementwise(Scopes& scopes);
void define_functional(Scopes& scopes);
void define_indexing(Scopes& scopes);
void define_layers(Scopes& scopes);
void define_linalg(Scopes& scopes);
void define_products(Scopes& scopes);
void define_random(Scopes& scopes);
void define_recurrent(Scopes& scopes);
void define_reductions(Scopes& scopes);
void define_shapes(Scopes& scopes);
void define_statistics(Scopes& scopes);
void define_subscripts(Scopes& scopes);
void define_windows(Scopes& scopes);

// Raises the error in Python as one that is also an IndexError.
[[noreturn]] void raise_index_error(const Error& error);

template <typename Action>
auto raising_index_error(const Action& action) {
  try {
    return action();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    raise_index_error(error);
  }
}

}  // namespace upslope::python
