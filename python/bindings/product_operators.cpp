// Matrix products.
#include "bindings/results.h"
#include "ops/gemm/einsum.h"
#include "ops/gemm/products.h"
#include "ops/linalg/contractions.h"
#include "ops/linalg/distances.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

// One operand's axes in einsum's other form: numbers from 0 to 51 for letters, and `...`.
std::string letters_of(nb::handle sublist) {
  std::string letters;
  for (const nb::handle item : sublist) {
    int number = -1;
    if (item.is(nb::ellipsis())) {
      letters += "...";
    } else if (nb::try_cast(item, number) && number >= 0 && number < 52) {
      letters += static_cast<char>(number < 26 ? 'A' + number : 'a' + number - 26);
    } else {
      fail("einsum: an axis is named by 0 to 51 or by ..., not {}", nb::repr(item).c_str());
    }
  }
  return letters;
}

Tensor einsum_of_sublists(const TensorObject& first, const nb::args& rest) {
  if (rest.empty()) throw nb::type_error("einsum takes an equation and then tensors");
  std::vector<Tensor> operands{first.tensor()};
  std::string equation = letters_of(rest[0]);
  for (size_t i = 1; i + 1 < rest.size(); i += 2) {
    if (!nb::try_cast(rest[i], operands.emplace_back()))
      throw nb::type_error("einsum without an equation takes tensors and lists of axes in turn");
    equation += "," + letters_of(rest[i + 1]);
  }
  if (rest.size() % 2 == 0) equation += "->" + letters_of(rest[rest.size() - 1]);
  return widening_einsum(equation, operands);
}

void define_einsum(Scopes& scopes) {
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
  scopes.functions.def("einsum", einsum_of_sublists, "operand"_a, "sublists"_a,
                       "In place of an equation, each operand may be followed by a list that names "
                       "its axes by numbers. A last list names those of the result.");
}

// addmm or one of its kin, and the method that writes the result into the input.
void define_accumulating(Scopes& scopes, const std::string& name, decltype(&addmm) compute,
                         const char* first, const char* second) {
  define_with_update(scopes, name, compute, nb::arg(first), nb::arg(second), nb::kw_only(),
                     "beta"_a = 1, "alpha"_a = 1);
}

void define_tensordot(Scopes& scopes) {
  scopes.functions.def(
      "tensordot",
      [](const Tensor& a, const Tensor& b, int64_t count) {
        if (count < 0 || count > std::min(a.rank(), b.rank()))
          fail("tensordot: cannot sum along {} axes of {} and {}", count, a.shape(), b.shape());
        return tensordot(a, b, axis_range(a.rank() - count, a.rank()), axis_range(0, count));
      },
      "a"_a, "b"_a, "dims"_a = 2,
      "`dims` is a list of axes for each tensor, or a count of the last axes of `a` and the first "
      "of `b`.");
  scopes.functions.def(
      "tensordot",
      [](const Tensor& a, const Tensor& b, const std::vector<Ints>& axes) {
        if (axes.size() != 2) fail("tensordot: dims needs two lists of axes, not {}", axes.size());
        return tensordot(a, b, axes[0], axes[1]);
      },
      "a"_a, "b"_a, "dims"_a);
}

}  // namespace

void define_products(Scopes& scopes) {
  scopes.both.def("matmul", matmul, "input"_a, "other"_a);
  scopes.both.def("dot", dot, "input"_a, "tensor"_a);
  scopes.both.def("mm", mm, "input"_a, "mat2"_a);
  scopes.both.def("bmm", bmm, "input"_a, "mat2"_a);
  scopes.both.def("outer", outer, "input"_a, "vec2"_a);
  scopes.both.def("mv", mv, "input"_a, "vec"_a);
  scopes.both.def("inner", inner, "input"_a, "other"_a);
  scopes.both.def("kron", kron, "input"_a, "other"_a);
  scopes.both.def("cross", cross, "input"_a, "other"_a, "dim"_a = nb::none(),
                  "By default the axis is the first that has size 3.");
  scopes.functions.def("cdist", cdist, "x1"_a, "x2"_a, "p"_a = 2.0,
                       "compute_mode"_a = "use_mm_for_euclid_dist_if_necessary");
  define_einsum(scopes);
  define_tensordot(scopes);
  define_accumulating(scopes, "addbmm", addbmm, "batch1", "batch2");
  define_accumulating(scopes, "addmm", addmm, "mat1", "mat2");
  define_accumulating(scopes, "addmv", addmv, "mat", "vec");
  define_accumulating(scopes, "addr", addr, "vec1", "vec2");
  define_accumulating(scopes, "baddbmm", baddbmm, "batch1", "batch2");
}

}  // namespace upslope::python
