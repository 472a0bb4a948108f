// The process-wide table of interned size expressions. Only dim.cpp uses it.
//
// A symbolic Dim is a polynomial with integer coefficients. Its variables, called atoms, are names
// and the operations that a polynomial cannot express (floor division, min, max, broadcast).
//
// A term is a product of atoms, perhaps with a coefficient. A sum of terms is a Patricia tree of
// `add` nodes, keyed by the hash of each term's product. A constant is added by one more node on
// top. So equal sums have equal trees, and two sums that differ in one term share all but about
// log(terms) nodes.
//
// .om files store these trees, so their form must not depend on what else is in the table.
#pragma once

#include "core/dim.h"

namespace upslope {

// Real models stay below 100. The cap bounds the time and stack that any walk of a Dim can take.
inline constexpr int64_t kMaxTerms = 2000;

struct Expression {
  DimParts parts;
  // Computed from the expression's contents. A collision is rehashed, so it is unique.
  uint64_t hash = 0;
  // The key in the Patricia tree: the hash of a term's product, or the key of a sum's first term.
  uint64_t key = 0;
  // Of a sum: the highest bit in which the keys of its two halves differ. Zero for a term.
  uint64_t branching_bit = 0;
  int32_t terms = 1;
  int32_t tree_nodes = 1;
  bool is_never_negative = true;
};

// `dim` is not a number. Expressions never change or move.
const Expression& expression_of(Dim dim);
// Finds or adds the expression. The parts must be in canonical form.
Dim intern(const DimParts& parts);

[[noreturn]] void fail_too_many_terms();

int64_t add_checked(int64_t a, int64_t b);
int64_t multiply_checked(int64_t a, int64_t b);

// A size as `variable + constant`. For a plain number, `variable` is 0.
struct Offset {
  Dim variable;
  int64_t constant;
};
Offset split_constant(Dim dim);

// A term as `coefficient * product`.
struct Term {
  int64_t coefficient;
  Dim product;
};
Term split_coefficient(Dim term);

// a + b * factor.
Dim add_multiple(Dim a, Dim b, int64_t factor);

}  // namespace upslope
