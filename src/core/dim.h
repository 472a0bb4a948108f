#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "upslope/dim.h"

namespace upslope {

// A Dim as the one integer that it is made of. A number's code is that number.
struct DimCode {
  static int64_t of(Dim dim) { return dim.code_; }
  static Dim to_dim(int64_t code) {
    Dim dim;
    dim.code_ = code;
    return dim;
  }
};

// .om files store these numbers: only append.
enum class DimOp : uint8_t { number, name, add, multiply, floor_div, min, max, broadcast };

// The top of a Dim's expression tree. `name` is set for DimOp::name, the operands for later ops.
struct DimParts {
  DimOp op = DimOp::number;
  std::string name;
  Dim left;
  Dim right;
};

DimParts parts_of(Dim dim);
Dim combine(DimOp op, Dim left, Dim right);

inline Dim min(Dim a, Dim b) { return combine(DimOp::min, a, b); }
inline Dim max(Dim a, Dim b) { return combine(DimOp::max, a, b); }
inline Dim ceil_div(Dim a, Dim b) { return floor_div(a + b - 1, b); }

// a - b, if that is a number whatever the names stand for.
std::optional<int64_t> constant_difference(Dim a, Dim b);

// The two below, where a size is symbolic.
bool symbols_differ(Dim a, Dim b);
bool symbol_is_less(Dim a, Dim b);

// These two answer false when the sizes' names leave it open. The shape rules run again on numbers
// when a plan is made, which settles every such check. Under jit they answer for the call that is
// traced, and the trace then serves only calls that agree.
inline bool surely_differ(Dim a, Dim b) {
  return a.is_number() && b.is_number() ? a != b : symbols_differ(a, b);
}
inline bool surely_less(Dim a, Dim b) {
  return a.is_number() && b.is_number() ? a.number() < b.number() : symbol_is_less(a, b);
}

// Named sizes are never negative; this follows that through sums, products and quotients.
bool surely_not_negative(Dim dim);

// The names that `dim` is made from; some may repeat.
Shape names_in(Dim dim);
// How many operations and names it is made of.
int64_t complexity_of(Dim dim);

// Values for named sizes.
class DimBindings {
 public:
  // Sees the values of `outer`, which must outlive it and not change meanwhile.
  static DimBindings inside(const DimBindings& outer);

  void bind(Dim name, Dim value);
  void bind(const std::string& name, Dim value) { bind(Dim::named(name), value); }
  // Replaces each bound name in `dim`.
  Dim apply(Dim dim);
  Shape apply(const Shape& shape);

 private:
  const DimBindings* outer_ = nullptr;
  std::unordered_map<int64_t, Dim> values_;
  std::unordered_map<int64_t, Dim> applied_;
};

}  // namespace upslope
