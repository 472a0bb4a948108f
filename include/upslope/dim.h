/// @file
/// Sizes of axes, which may be symbolic.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "upslope/small_vector.h"

namespace upslope {

/// The size of an axis: a number, or a symbolic expression over named sizes such as "batch".
///
/// Expressions are kept in a canonical form and interned, so a Dim is one word and cheap to copy.
class Dim {
 public:
  /// A size that is a number.
  constexpr Dim(int64_t number = 0) : code_(number < kLowest ? kLowest : number) {}
  /// A size that is not known until the model runs. Equal names are the same size.
  static Dim named(std::string_view name);

  /// Whether the size is a number, rather than symbolic.
  constexpr bool is_number() const { return code_ >= kLowest; }
  /// The size as a number. Throws if it is symbolic, except under `jit`, which then compiles for
  /// this one value of it.
  int64_t number() const { return is_number() ? code_ : resolve(); }

  /// Whether the sizes are known to be equal, whatever values their names take.
  friend constexpr bool operator==(Dim a, Dim b) { return a.code_ == b.code_; }

 private:
  friend struct DimCode;
  static constexpr int64_t kLowest = -(int64_t{1} << 62);  // codes below it are expressions

  [[gnu::cold]] int64_t resolve() const;

  int64_t code_;
};

/// The sum of two sizes, which is a number if the names cancel.
Dim operator+(Dim a, Dim b);
/// The difference of two sizes, which is a number if the names cancel.
Dim operator-(Dim a, Dim b);
/// The product of two sizes.
Dim operator*(Dim a, Dim b);
/// The quotient, rounded toward minus infinity. Throws if `b` is 0.
Dim floor_div(Dim a, Dim b);

/// The size of each axis of a tensor, outermost first.
using Shape = SmallVector<Dim, 5>;

/// The number, or the expression, such as "batch + 1".
std::string to_string(Dim dim);
/// The sizes in brackets, such as "[batch, 3]".
std::string to_string(const Shape& shape);

}  // namespace upslope
