#include "kernels/cpu/gemm/affine_form.h"

#include <algorithm>

namespace upslope::cpu {
namespace {

using Form = std::optional<AffineForm>;

bool is_open(const AffineForm& x) {
  return !x.is_rounded && std::isinf(x.low) && std::isinf(x.high);
}
bool is_number(const AffineForm& x) {
  return x.gain == 0 && x.residual == 0 && is_open(x) && std::isfinite(x.shift);
}
bool is_whole(double number) { return number == std::nearbyint(number); }

Form scaled(AffineForm x, double factor) {
  if (x.is_rounded || !std::isnormal(factor) || (factor < 0 && !is_open(x))) return std::nullopt;
  for (double* term : {&x.gain, &x.residual_gain, &x.shift}) *term *= factor;
  for (double* bound : {&x.low, &x.high}) *bound *= std::abs(factor);
  return x;
}

Form sum(AffineForm x, const AffineForm& y) {
  if (is_number(x) && !is_number(y)) return sum(y, x);
  const bool fits = is_number(y) ? !x.is_rounded || is_whole(y.shift)
                                 : is_open(x) && is_open(y) && (x.residual == 0 || y.residual == 0);
  if (!fits) return std::nullopt;
  if (x.is_rounded) {
    x.added += y.shift;
    return x;
  }
  x.gain += y.gain;
  x.residual_gain += y.residual_gain;
  x.residual += y.residual;
  for (double* term : {&x.shift, &x.low, &x.high}) *term += y.shift;
  return x;
}

Form clamped(AffineForm x, double low, double high) {
  if (!(low <= high) || (x.is_rounded && !(is_whole(low) && is_whole(high)))) return std::nullopt;
  for (double* bound : {&x.low, &x.high})
    *bound = std::clamp(*bound, low - x.added, high - x.added);
  return x;
}

Form apply(ScalarOp op, AffineForm a, const AffineForm& b, const AffineForm& c) {
  switch (op) {
    case ScalarOp::add:
      return sum(a, b);
    case ScalarOp::sub:
      return is_number(b) ? sum(a, {.shift = -b.shift}) : std::nullopt;
    case ScalarOp::mul:
      if (is_number(b)) return scaled(a, b.shift);
      return is_number(a) ? scaled(b, a.shift) : std::nullopt;
    case ScalarOp::div:
      return is_number(b) ? scaled(a, 1 / b.shift) : std::nullopt;
    case ScalarOp::relu:
      return clamped(a, 0, INFINITY);
    case ScalarOp::clamp:
      return is_number(b) && is_number(c) ? clamped(a, b.shift, c.shift) : std::nullopt;
    case ScalarOp::round:
      a.is_rounded = true;
      for (double* bound : {&a.low, &a.high}) *bound = std::nearbyint(*bound);
      return a;
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<AffineForm> affine_form_of(const Program& program) {
  std::vector<AffineForm> forms;
  for (const auto& [op, operands, constant] : program.instructions()) {
    Form form = AffineForm{.shift = constant};
    if (op == ScalarOp::input) {
      form = operands[0] == 0 ? AffineForm{.gain = 1}
                              : AffineForm{.residual_gain = 1, .residual = operands[0]};
    } else if (const int arity = info(op).arity; arity > 0) {
      form = apply(op, forms[operands[0]], forms[operands[std::min(1, arity - 1)]],
                   forms[operands[arity - 1]]);
    }
    if (!form) return std::nullopt;
    forms.push_back(*form);
  }
  return forms.back();
}

}  // namespace upslope::cpu
