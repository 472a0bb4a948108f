#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "upslope/small_vector.h"

namespace upslope {

// The size of an axis: a number, or an expression over named sizes such as "batch".
// Expressions are kept in a canonical form and interned, so a Dim is one word, and == tells
// whether two sizes are known to be equal.
class Dim {
 public:
  constexpr Dim(int64_t number = 0) : code_(number < kLowest ? kLowest : number) {}
  static Dim named(std::string_view name);

  constexpr bool is_number() const { return code_ >= kLowest; }
  // Throws if the size is not a number.
  int64_t number() const {
    if (!is_number()) throw_symbolic();
    return code_;
  }

  friend constexpr bool operator==(Dim a, Dim b) { return a.code_ == b.code_; }

 private:
  friend struct DimCode;
  static constexpr int64_t kLowest = -(int64_t{1} << 62);  // codes below it are expressions

  [[noreturn]] void throw_symbolic() const;

  int64_t code_;
};

Dim operator+(Dim a, Dim b);
Dim operator-(Dim a, Dim b);
Dim operator*(Dim a, Dim b);
// Rounds toward minus infinity.
Dim floor_div(Dim a, Dim b);

using Shape = SmallVector<Dim, 5>;

std::string to_string(Dim dim);
std::string to_string(const Shape& shape);

}  // namespace upslope
