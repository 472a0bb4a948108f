#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace upslope {

// Every scalar operation: its name, its operand count, and the numbers that it is defined on.
// Comparisons give 0 or 1. .om files store an operation's position here: only append.
#define UPSLOPE_SCALAR_OPS(X)                                             \
  X(input, 0, any)                                                        \
  X(constant, 0, any)                                                     \
  X(neg, 1, any)                                                          \
  X(abs, 1, any)                                                          \
  X(sign, 1, any)                                                         \
  X(relu, 1, any)                                                         \
  X(floor, 1, floating)                                                   \
  X(ceil, 1, floating)                                                    \
  X(round, 1, floating) /* halves go to the even neighbour */             \
  X(trunc, 1, floating)                                                   \
  X(sqrt, 1, floating)                                                    \
  X(exp, 1, floating)                                                     \
  X(expm1, 1, floating)                                                   \
  X(log, 1, floating)                                                     \
  X(log1p, 1, floating)                                                   \
  X(sin, 1, floating)                                                     \
  X(cos, 1, floating)                                                     \
  X(tanh, 1, floating)                                                    \
  X(sigmoid, 1, floating)                                                 \
  X(erf, 1, floating)                                                     \
  X(add, 2, any)                                                          \
  X(sub, 2, any)                                                          \
  X(mul, 2, any)                                                          \
  X(div, 2, any) /* integers round toward zero */                         \
  X(floor_divide, 2, any)                                                 \
  X(remainder, 2, any) /* has the sign of the divisor */                  \
  X(fmod, 2, any)      /* has the sign of the dividend */                 \
  X(pow, 2, any)                                                          \
  X(minimum, 2, any) /* NaN if either is */                               \
  X(maximum, 2, any)                                                      \
  X(eq, 2, any)                                                           \
  X(ne, 2, any)                                                           \
  X(lt, 2, any)                                                           \
  X(le, 2, any)                                                           \
  X(bitwise_and, 2, integer)                                              \
  X(bitwise_or, 2, integer)                                               \
  X(bitwise_xor, 2, integer)                                              \
  X(where, 3, any) /* the second if the first is not 0, else the third */ \
  X(clamp, 3, any) /* value, low, high; high wins if they cross */        \
  X(atan, 1, floating)                                                    \
  X(silu, 1, floating)      /* x * sigmoid(x) */                          \
  X(gelu, 1, floating)      /* x * (1 + erf(x / sqrt(2))) / 2 */          \
  X(hardswish, 1, floating) /* x * clamp(x / 6 + 1 / 2, 0, 1) */

enum class ScalarOp : uint8_t {
#define UPSLOPE_ENUMERATE(name, arity, domain) name,
  UPSLOPE_SCALAR_OPS(UPSLOPE_ENUMERATE)
#undef UPSLOPE_ENUMERATE
};

enum class Domain : uint8_t { any, floating, integer };

struct ScalarOpInfo {
  std::string_view name;
  int arity;
  Domain domain;
};

inline constexpr std::array kScalarOps = {
#define UPSLOPE_DESCRIBE(name, arity, domain) ScalarOpInfo{#name, arity, Domain::domain},
    UPSLOPE_SCALAR_OPS(UPSLOPE_DESCRIBE)
#undef UPSLOPE_DESCRIBE
};

constexpr const ScalarOpInfo& info(ScalarOp op) { return kScalarOps[static_cast<size_t>(op)]; }

}  // namespace upslope
