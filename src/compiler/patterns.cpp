#include "compiler/patterns.h"

#include <algorithm>

#include "ops/elementwise/elementwise.h"
#include "ops/reduce/reduce.h"

namespace upslope {

const Node* Patterns::made_by(ValueId value, ScalarOp op) const {
  const Node* node = uses_.producer(value);
  if (node == nullptr || single_op(*node) != op || !is_floating(type_of(value).dtype))
    return nullptr;
  const auto keeps_type = [&](ValueId input) {
    return type_of(input).dtype == type_of(value).dtype || graph_.values[input].constant.defined();
  };
  return std::ranges::all_of(node->inputs, keeps_type) ? node : nullptr;
}

const Node* Patterns::mean_behind(ValueId value) const {
  const Node* node = uses_.producer(value);
  if (node == nullptr || node->op != &kReduceOp) return nullptr;
  const ReduceOptions options = reduce_options(node->attrs);
  const bool is_plain =
      !options.load && !options.finish && options.dtype == type_of(node->inputs[0]).dtype;
  return options.kind == Reduction::mean && options.keepdim && is_plain ? node : nullptr;
}

std::optional<double> Patterns::number_in(const Node& node, size_t input) const {
  return scalar_in(graph_.values[node.inputs[input]], type_of(node.inputs[1 - input]).rank());
}

std::optional<ValueId> Patterns::base_of(ValueId value, int power) const {
  if (const Node* node = made_by(value, ScalarOp::mul); node != nullptr && power == 2) {
    return node->inputs[0] == node->inputs[1] ? std::optional(node->inputs[0]) : std::nullopt;
  }
  const Node* node = uses_.producer(value);
  if (node == nullptr || node->op != &kElementwiseOp || node->inputs.size() != 1)
    return std::nullopt;
  // pow with a small integer exponent is the program x, x * x, (x * x) * x, and so on.
  const std::vector<Instruction>& code = node->attrs.get<ProgramPtr>("program")->instructions();
  bool is_power = std::ssize(code) == power && type_of(node->inputs[0]) == type_of(value);
  for (int i = 1; is_power && i < power; ++i) {
    is_power = code[0].op == ScalarOp::input && code[i].op == ScalarOp::mul &&
               code[i].operands[0] == i - 1 && code[i].operands[1] == 0;
  }
  return is_power ? std::optional(node->inputs[0]) : std::nullopt;
}

std::optional<Patterns::Shifted> Patterns::as_shifted(ValueId value) const {
  const Node* sum = made_by(value, ScalarOp::add);
  for (size_t i = 0; sum != nullptr && i < 2; ++i) {
    if (const auto number = number_in(*sum, i)) return Shifted{sum->inputs[1 - i], *number};
  }
  return std::nullopt;
}

void Patterns::add_factors(ValueId value, ValueId atom, int depth, Product& product) const {
  constexpr int kMaxDepth = 4;
  if (value == atom || depth == kMaxDepth) return product.factors.push_back(value);
  if (const Node* node = made_by(value, ScalarOp::mul)) {
    for (size_t i = 0; i < 2; ++i) {
      const std::optional<double> number = number_in(*node, i);
      product.number *= number.value_or(1);
      if (!number) add_factors(node->inputs[i], atom, depth + 1, product);
    }
    return;
  }
  const Node* quotient = made_by(value, ScalarOp::div);
  if (const auto divisor = quotient != nullptr ? number_in(*quotient, 1) : std::nullopt) {
    product.number /= *divisor;
    return add_factors(quotient->inputs[0], atom, depth + 1, product);
  }
  for (const int power : {2, 3}) {
    if (const auto base = base_of(value, power)) {
      product.factors.insert(product.factors.end(), power, *base);
      return;
    }
  }
  product.factors.push_back(value);
}

Patterns::Product Patterns::as_product(ValueId value, ValueId atom) const {
  Product product;
  add_factors(value, atom, 0, product);
  std::ranges::sort(product.factors);
  return product;
}

}  // namespace upslope
