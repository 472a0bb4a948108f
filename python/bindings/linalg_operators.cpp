// Norms, solves and factorizations of matrices.
#include <nanobind/stl/variant.h>

#include "bindings/operators.h"
#include "ops/gemm/determinant.h"
#include "ops/linalg/matrices.h"
#include "ops/linalg/matrix_functions.h"
#include "ops/linalg/solvers.h"
#include "ops/linalg/spectra.h"
#include "ops/reduce/vector_norms.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

nb::object linalg_type(const char* name) {
  return nb::module_::import_("upslope.linalg").attr(name);
}

// One of the named tuples of upslope.linalg.
nb::any linalg_result(const char* type, const Tensors& parts) {
  return nb::borrow<nb::any>(linalg_type(type)(*to_tuple(parts)));
}

Tensor vector_norm(const Tensor& x, double p, const Axes& axes, bool keepdim) {
  return norm(x, p, axes.value_or(Ints{}), keepdim);
}

Tensor vector_or_matrix_norm(const Tensor& x, const std::optional<NormOrder>& order,
                             const Axes& axes, bool keepdim) {
  if (!order) return vector_norm(x, 2, axes, keepdim);
  const Ints listed = axes.value_or(axis_range(0, x.rank()));
  const double* const p = std::get_if<double>(&*order);
  if (listed.size() == 2) return matrix_norm(x, *order, listed, keepdim);
  if (listed.size() == 1 && p != nullptr) return norm(x, *p, listed, keepdim);
  fail("norm: this ord needs {} axes, not {}; name them with dim", p != nullptr ? "1 or 2" : "2",
       listed.size());
}

template <typename Order, typename Listed, typename... Names>
void define_norm(nb::module_& linalg, const char* name,
                 Tensor (*compute)(const Tensor&, Order, Listed, bool), const std::string& doc,
                 const Names&... names) {
  linalg.def(
      name,
      [compute](const Tensor& x, Order order, Listed axes, bool keepdim,
                std::optional<DType> dtype) {
        return compute(dtype ? cast(x, *dtype) : x, order, axes, keepdim);
      },
      names..., "keepdim"_a = false, nb::kw_only(), "dtype"_a = nb::none(),
      (doc + "If `dtype` is given, the input is converted to it first.").c_str());
}

void define_norms(nb::module_& linalg) {
  define_norm(linalg, "vector_norm", vector_norm, "`upslope.norm`, with `ord` as its `p`. ", "x"_a,
              "ord"_a = 2, "dim"_a = nb::none());
  define_norm(linalg, "matrix_norm", matrix_norm, "", "A"_a, "ord"_a = "fro",
              "dim"_a = Ints{-2, -1});
  define_norm(
      linalg, "norm", vector_or_matrix_norm,
      "Here `p` is `ord`, and by default 2. But an `ord` along two axes gives `matrix_norm`, "
      "and along more it is refused. ",
      "A"_a, "ord"_a = nb::none(), "dim"_a = nb::none());
}

void define_solvers(nb::module_& linalg) {
  linalg.def("solve", solve, "A"_a, "B"_a, nb::kw_only(), "left"_a = true);
  linalg.def("solve_triangular", solve_triangular, "A"_a, "B"_a, nb::kw_only(), "upper"_a,
             "left"_a = true, "unitriangular"_a = false);
  linalg.def("inv", inv, "A"_a);
  linalg.def("cholesky", cholesky, "A"_a, nb::kw_only(), "upper"_a = false);
  linalg.def(
      "det", [](const Tensor& a) { return like_input(det(as_square_matrices("det", a)), a); },
      "A"_a);
  linalg.def(
      "slogdet", [](const Tensor& a) { return linalg_result("SignAndLog", slogdet(a)); }, "A"_a);
  linalg.def(
      "qr",
      [](const Tensor& a, const std::string& mode) { return linalg_result("QR", qr(a, mode)); },
      "A"_a, "mode"_a = "reduced");

  const char* const note = "The result and each matrix's status, in place of an error.";
  const auto as_pair = [](const WithStatus& attempt) {
    return std::vector{attempt.result, attempt.status};
  };
  linalg.def(
      "_try_solve",
      [=](const Tensor& a, const Tensor& b, bool left) { return as_pair(try_solve(a, b, left)); },
      "A"_a, "B"_a, "left"_a, note);
  linalg.def(
      "_try_cholesky", [=](const Tensor& a, bool upper) { return as_pair(try_cholesky(a, upper)); },
      "A"_a, "upper"_a, note);
  linalg.def(
      "_try_lu", [](const Tensor& a) { return nb::borrow<nb::any>(to_tuple(lu_with_gradient(a))); },
      "A"_a, "L and U in one matrix, the order of the rows, and each matrix's status.");
}

void define_spectra(nb::module_& linalg) {
  linalg.def(
      "eigh",
      [](const Tensor& a, const std::string& triangle) {
        return linalg_result("Eigenpairs", eigh(a, triangle));
      },
      "A"_a, "UPLO"_a = "L");
  linalg.def("eigvalsh", eigvalsh, "A"_a, "UPLO"_a = "L");
  linalg.def(
      "svd", [](const Tensor& a, bool full) { return linalg_result("SVD", svd(a, full)); }, "A"_a,
      "full_matrices"_a = true);
  linalg.def("svdvals", svdvals, "A"_a);
  for (const auto& [name, function] : {std::pair("pinv", &pinv), {"matrix_rank", &matrix_rank}}) {
    linalg.def(
        name,
        [function = function](const Tensor& a, const OptionalTensor& atol,
                              const OptionalTensor& rtol, bool hermitian) {
          return function(a, or_undefined(atol), or_undefined(rtol), hermitian);
        },
        "A"_a, nb::kw_only(), "atol"_a = nb::none(), "rtol"_a = nb::none(), "hermitian"_a = false);
  }
}

}  // namespace

void define_linalg(Scopes& scopes) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const LinAlgError& error) {
      PyErr_SetString(linalg_type("LinAlgError").ptr(), error.what());
    }
  });
  define_norms(scopes.linalg);
  define_solvers(scopes.linalg);
  define_spectra(scopes.linalg);
  scopes.linalg.def("matrix_power", matrix_power, "A"_a, "n"_a);
  scopes.linalg.def("matrix_exp", matrix_exp, "A"_a);
}

}  // namespace upslope::python
