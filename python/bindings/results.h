// The forms in which operators hand back results: as tuples, or written into their first input.
#pragma once

#include "autograd/writes.h"
#include "bindings/operators.h"
#include "ops/reduce/sequences.h"

namespace upslope::python {

using TensorTuple = nb::typed<nb::tuple, Tensor, nb::ellipsis>;
using Extremes = nb::typed<nb::tuple, Tensor, Tensor>;

inline TensorTuple as_tuple(const std::vector<Tensor>& parts) {
  return TensorTuple(to_tuple(parts));
}

// The named tuple (values, indices).
inline Extremes to_extremes(const ValuesAndIndices& picked) {
  static const nb::handle pair_type =
      nb::object(nb::module_::import_("upslope._results").attr("Extremes")).release();
  return nb::cast<Extremes>(pair_type(picked.values, picked.indices));
}

// Defines name(x, ...) and the method name_, which has `Write` put the result into x.
template <auto Write = autograd::update, typename... Rest, typename... Names>
void define_with_update(Scopes& scopes, const std::string& name,
                        Tensor (*compute)(const Tensor&, Rest...), const Names&... names) {
  scopes.both.def(name.c_str(), compute, nb::arg("input"), names...);
  const auto update = [op = name + "_", compute](const Tensor& x, Rest... rest) {
    Write(op, x, [&] { return compute(x, rest...); });
    return x;
  };
  scopes.methods.def((name + "_").c_str(), update, nb::arg("input"), names...);
}

}  // namespace upslope::python
