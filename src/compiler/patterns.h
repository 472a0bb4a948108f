#pragma once

#include "compiler/rewriter.h"

namespace upslope {

// Questions about how a graph's floating-point values are made, for passes that recognize formulas.
class Patterns {
 public:
  explicit Patterns(const Graph& graph) : graph_(graph), uses_(graph) {}

  const Uses& uses() const { return uses_; }
  const TensorType& type_of(ValueId value) const { return graph_.values[value].type; }

  // The node that makes the value, if it applies just `op` and keeps the type.
  const Node* made_by(ValueId value, ScalarOp op) const;
  // The same, if it is a plain mean that keeps its axes.
  const Node* mean_behind(ValueId value) const;
  // x, if the value is x to that power: as pow, or as a product of equal factors.
  std::optional<ValueId> base_of(ValueId value, int power) const;

  struct Shifted {
    ValueId rest;
    double number;
  };
  // The two terms, if the value is another value plus a number.
  std::optional<Shifted> as_shifted(ValueId value) const;

  struct Product {
    double number = 1;
    std::vector<ValueId> factors;  // sorted
  };
  // The value as a number times factors, found by looking through multiplications, small powers
  // and divisions by numbers. The value `atom` is kept as one factor, however it is made.
  Product as_product(ValueId value, ValueId atom = -1) const;

 private:
  std::optional<double> number_in(const Node& node, size_t input) const;
  void add_factors(ValueId value, ValueId atom, int depth, Product& product) const;

  const Graph& graph_;
  Uses uses_;
};

}  // namespace upslope
