// Runs the program on forms instead of numbers. An operation gives the form of its result, or
// nothing if that has none.
#include "kernels/cpu/gemm/affine_form.h"

#include <algorithm>

#include "upslope/small_vector.h"

namespace upslope::cpu {
namespace {

using Form = std::optional<AffineForm>;

bool is_linear(const AffineForm& x) { return !x.is_rounded && !x.clamps(); }
// Its value is then its shift.
bool is_constant(const AffineForm& x) { return x.gain == 0 && x.residual == 0 && is_linear(x); }
bool is_finite_constant(const AffineForm& x) { return is_constant(x) && std::isfinite(x.shift); }
bool is_integer(double number) { return number == std::nearbyint(number); }

Form scaled(AffineForm x, double factor) {
  if (x.is_rounded || !std::isnormal(factor) || (factor < 0 && x.clamps())) return std::nullopt;
  for (double* term : {&x.gain, &x.residual_gain, &x.shift}) *term *= factor;
  for (double* bound : {&x.low, &x.high}) *bound *= std::abs(factor);
  return x;
}

// A constant passes through a clamp by moving its bounds, and after rounding an integer joins the
// offset. Any other sum needs two linear terms, with at most one residual between them.
Form sum(AffineForm x, const AffineForm& y) {
  if (is_finite_constant(x) && !is_finite_constant(y)) return sum(y, x);
  const bool fits = is_finite_constant(y)
                        ? !x.is_rounded || is_integer(y.shift)
                        : is_linear(x) && is_linear(y) && (x.residual == 0 || y.residual == 0);
  if (!fits) return std::nullopt;
  if (x.is_rounded) {
    x.offset += y.shift;
    return x;
  }
  x.gain += y.gain;
  x.residual_gain += y.residual_gain;
  x.residual += y.residual;  // an index, but at most one of the two is not 0
  for (double* term : {&x.shift, &x.low, &x.high}) *term += y.shift;
  return x;
}

Form clamped(AffineForm x, double low, double high) {
  if (!(low <= high) || (x.is_rounded && !(is_integer(low) && is_integer(high))))
    return std::nullopt;
  for (double* bound : {&x.low, &x.high})
    *bound = std::clamp(*bound, low - x.offset, high - x.offset);
  return x;
}

Form apply(ScalarOp op, AffineForm a, const AffineForm& b, const AffineForm& c) {
  switch (op) {
    case ScalarOp::add:
      return sum(a, b);
    case ScalarOp::sub:
      return is_finite_constant(b) ? sum(a, {.shift = -b.shift}) : std::nullopt;
    case ScalarOp::mul:
      if (is_finite_constant(b)) return scaled(a, b.shift);
      return is_finite_constant(a) ? scaled(b, a.shift) : std::nullopt;
    case ScalarOp::div:
      return is_finite_constant(b) ? scaled(a, 1 / b.shift) : std::nullopt;
    case ScalarOp::relu:
      return clamped(a, 0, INFINITY);
    case ScalarOp::clamp:
      return is_constant(b) && is_constant(c) ? clamped(a, b.shift, c.shift) : std::nullopt;
    case ScalarOp::round:
      a.is_rounded = true;
      for (double* bound : {&a.low, &a.high}) *bound = std::nearbyint(*bound);
      return a;
    default:
      return std::nullopt;
  }
}

// Whether the form performs that operation as it stands, rather than folded into another.
bool stays_exact(ScalarOp op, const AffineForm& a, const AffineForm& b) {
  if (op == ScalarOp::add) return !is_constant(a) && !is_constant(b);
  return (op == ScalarOp::relu || op == ScalarOp::clamp) && is_linear(a);
}

}  // namespace

std::optional<AffineForm> affine_form_of(const Program& program) {
  SmallVector<AffineForm, 8> forms;
  bool is_exact = true;
  bool has_infinite_bound = false;
  for (const auto& [op, operands, constant] : program.instructions()) {
    Form form = AffineForm{.shift = constant};
    if (op == ScalarOp::input) {
      form = operands[0] == 0 ? AffineForm{.gain = 1}
                              : AffineForm{.residual_gain = 1, .residual = operands[0]};
    } else if (const int arity = info(op).arity; arity > 0) {
      // An operation with fewer than three operands repeats its last, which `apply` ignores.
      const AffineForm& a = forms[operands[0]];
      const AffineForm& b = forms[operands[std::min(1, arity - 1)]];
      const AffineForm& c = forms[operands[arity - 1]];
      form = apply(op, a, b, c);
      is_exact &= stays_exact(op, a, b);
      has_infinite_bound |= op == ScalarOp::clamp && (std::isinf(b.shift) || std::isinf(c.shift));
    }
    if (!form) return std::nullopt;
    forms.push_back(*form);
  }
  // A clamp with an infinite bound is accepted only in an exact form. Folding constants through it
  // would be valid, but would change the last bits of existing models' results.
  if (has_infinite_bound && !is_exact) return std::nullopt;
  forms.back().is_exact = is_exact;
  return forms.back();
}

}  // namespace upslope::cpu
