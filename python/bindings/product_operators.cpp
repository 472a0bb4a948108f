// Matrix products.
#include "bindings/operators.h"
#include "ops/gemm/einsum.h"
#include "ops/gemm/products.h"
#include "upslope/ops.h"

namespace upslope::python {

using namespace nb::literals;

void define_products(Scopes& scopes) {
  scopes.both.def("matmul", matmul, "input"_a, "other"_a);
  scopes.functions.def(
      "einsum",
      [](const std::string& equation, const nb::args& given) {
        const bool is_listed =
            given.size() == 1 && (PyList_Check(given[0].ptr()) || PyTuple_Check(given[0].ptr()));
        std::vector<Tensor> operands;
        if (!nb::try_cast(is_listed ? nb::handle(given[0]) : nb::handle(given), operands))
          throw nb::type_error("einsum takes an equation and then tensors");
        return widening_einsum(equation, operands);
      },
      "equation"_a, "operands"_a);
  scopes.both.def("dot", dot, "input"_a, "tensor"_a);
  scopes.both.def("mm", mm, "input"_a, "mat2"_a);
  scopes.both.def("bmm", bmm, "input"_a, "mat2"_a);
  scopes.both.def("outer", outer, "input"_a, "vec2"_a);
}

}  // namespace upslope::python
