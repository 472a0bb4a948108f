// How Dims are stored, for dim.cpp.
//
// A symbolic Dim is a polynomial with integer coefficients. Its variables, called atoms, are names
// and the operations that a polynomial cannot express (floor division, min, max, broadcast).
//
// A term is a product of atoms, or a number times one. A sum of terms is a Patricia tree of `add`
// nodes, keyed by the hash of each term's product, and then a constant. So equal sums have equal
// trees, and a sum that differs from another in one term shares all but log(terms) nodes with it.
#pragma once

#include "core/dim.h"

namespace upslope {

// Real models stay below 100. The cap bounds the time and stack that any walk of a Dim can take.
inline constexpr int64_t kMaxTerms = 2000;

struct Expression {
  DimParts parts;
  // No other expression has the same. It does not depend on what else the process has met.
  uint64_t hash = 0;
  // The key of a term, or of a sum's first term.
  uint64_t key = 0;
  // Of a sum: the highest bit in which the keys of its two halves differ. Zero for a term.
  uint64_t branching_bit = 0;
  int32_t terms = 1;
  int32_t tree_nodes = 1;
  bool is_never_negative = true;
};

// `dim` is not a number. Expressions never change or move.
const Expression& expression_of(Dim dim);
// The parts must be in canonical form.
Dim intern(const DimParts& parts);

[[noreturn]] void fail_too_many_terms();

int64_t add_checked(int64_t a, int64_t b);
int64_t multiply_checked(int64_t a, int64_t b);

// A size is `variable + constant`; the first is 0 for a number.
struct Offset {
  Dim variable;
  int64_t constant;
};
Offset split_constant(Dim dim);

// A term is `coefficient * product`.
struct Term {
  int64_t coefficient;
  Dim product;
};
Term split_coefficient(Dim term);

// a + b * factor.
Dim add_multiple(Dim a, Dim b, int64_t factor);

}  // namespace upslope
