// The tools with which special functions are approximated by elementwise programs.
#pragma once

#include <vector>

#include "ops/dispatch/call.h"

namespace upslope {

// Runs the program in its attribute `program`, of which `order` is a parameter. The derivative of
// an approximation would be long and inaccurate, so autograd has a formula for each program's name.
// It never becomes a graph's node.
extern const Op kSpecialFunctionOp;

// A function of one number, with a program for float32 and a longer one for float64.
class SpecialFunction {
 public:
  using Formula = FunctionRef<Expr(const Expr& x, DType compute)>;
  SpecialFunction(const std::string& name, Formula formula, int64_t order = 0);

  Tensor operator()(const Tensor& x) const;

 private:
  ProgramPtr for_float32_;
  ProgramPtr for_float64_;
  int64_t order_;
};

// c[0] + c[1] x + c[2] x^2..., by Horner's rule.
Expr polynomial(const std::vector<double>& coefficients, const Expr& x);

// The shortest Chebyshev series in x that matches `exact` from `low` to `high`, to the precision of
// `compute`. `exact` must be smooth and of much the same size throughout. It is not called at the
// ends or at the middle.
Expr fitted(FunctionRef<long double(long double)> exact, double low, double high, const Expr& x,
            DType compute);

}  // namespace upslope
