// Arithmetic on sizes. Every result is brought to a canonical form, which dim_table.h describes, so
// that two sizes that are equal as polynomials are the same Dim.
#include "core/dim.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "core/dim_table.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "core/specialization.h"

namespace upslope {
namespace {

bool exceeds(Dim size, int64_t number) { return size.is_number() && size.number() > number; }

// A total order on sizes that depends only on what they say. The order of DimCodes would not do: it
// is the order in which the process first met the expressions, and it would reach .om files.
// Expressions come before numbers, and names are in alphabetical order.
bool comes_before(Dim a, Dim b) {
  if (a == b) return false;
  if (a.is_number()) return b.is_number() && a.number() < b.number();
  if (b.is_number()) return true;
  const DimParts& first = expression_of(a).parts;
  const DimParts& second = expression_of(b).parts;
  if (first.op != second.op) return first.op < second.op;
  if (first.op == DimOp::name) return first.name < second.name;
  return first.left != second.left ? comes_before(first.left, second.left)
                                   : comes_before(first.right, second.right);
}

// A product of atoms, sorted by comes_before. The constant term's is empty.
using Monomial = std::vector<Dim>;

struct MonomialOrder {
  bool operator()(const Monomial& a, const Monomial& b) const {
    return std::ranges::lexicographical_compare(a, b, comes_before);
  }
};

// The coefficient of each monomial. None is zero.
using Polynomial = std::map<Monomial, int64_t, MonomialOrder>;

// Rounds toward minus infinity.
int64_t divide_down(int64_t a, int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

void add_term(Polynomial& polynomial, const Monomial& monomial, int64_t coefficient) {
  int64_t& total = polynomial[monomial];
  total = add_checked(total, coefficient);
  if (total == 0) polynomial.erase(monomial);
}

void add_terms_of(Dim dim, Polynomial& polynomial) {
  if (dim.is_number()) return add_term(polynomial, {}, dim.number());
  if (const DimParts& parts = expression_of(dim).parts; parts.op == DimOp::add) {
    add_terms_of(parts.left, polynomial);
    return add_terms_of(parts.right, polynomial);
  }
  auto [coefficient, product] = split_coefficient(dim);
  Monomial monomial;
  while (expression_of(product).parts.op == DimOp::multiply) {
    monomial.push_back(expression_of(product).parts.right);
    product = expression_of(product).parts.left;
  }
  monomial.push_back(product);
  std::ranges::reverse(monomial);
  add_term(polynomial, monomial, coefficient);
}

Polynomial polynomial_of(Dim dim) {
  Polynomial polynomial;
  add_terms_of(dim, polynomial);
  return polynomial;
}

Dim atom(DimOp op, Dim left, Dim right) { return intern({op, "", left, right}); }

Dim product_of(const Monomial& monomial) {
  Dim product = 1;
  for (const Dim factor : monomial) {
    product = product == 1 ? factor : intern({DimOp::multiply, "", product, factor});
  }
  return product;
}

Dim to_dim(const Polynomial& polynomial) {
  Dim sum = 0;
  // In reverse, so that the constant is added last and no partial sum holds it.
  for (auto term = polynomial.rbegin(); term != polynomial.rend(); ++term)
    sum = add_multiple(sum, product_of(term->first), term->second);
  return sum;
}

// The quotient, if `divisor` is one term that divides every term of `dividend`.
std::optional<Dim> divide_exactly(Dim dividend, Dim divisor) {
  const Polynomial divisor_terms = polynomial_of(divisor);
  if (divisor_terms.size() != 1) return std::nullopt;
  const auto& [factors, scale] = *divisor_terms.begin();
  Polynomial quotient;
  for (const auto& [monomial, coefficient] : polynomial_of(dividend)) {
    if (coefficient % scale != 0 || !std::ranges::includes(monomial, factors, comes_before))
      return std::nullopt;
    Monomial rest;
    std::ranges::set_difference(monomial, factors, std::back_inserter(rest), comes_before);
    quotient[rest] = coefficient / scale;
  }
  return to_dim(quotient);
}

// Collapses nested divisions, as a chain of strided convolutions makes, into (size + c) // d. Two
// paths through a network that end at the same size then have the same formula for it.
Dim divide_by_number(Dim dividend, int64_t divisor) {
  Polynomial whole;
  Polynomial rest;
  int64_t common = divisor;
  for (const auto& [monomial, coefficient] : polynomial_of(dividend)) {
    const int64_t quotient =
        monomial.empty() || coefficient % divisor == 0 ? divide_down(coefficient, divisor) : 0;
    add_term(whole, monomial, quotient);
    add_term(rest, monomial, coefficient - quotient * divisor);
    if (!monomial.empty()) common = std::gcd(common, coefficient);
  }
  const Dim remainder = to_dim(rest);
  if (remainder.is_number()) return to_dim(whole);
  if (common > 1) {
    return to_dim(whole) + floor_div(floor_div(remainder, common), divisor / common);
  }
  const int64_t constant = rest.contains({}) ? rest.at({}) : 0;
  const DimParts inner = parts_of(remainder - constant);
  if (inner.op == DimOp::floor_div && exceeds(inner.right, 0)) {
    return to_dim(whole) + floor_div(inner.left + inner.right * constant, inner.right * divisor);
  }
  return to_dim(whole) + atom(DimOp::floor_div, remainder, divisor);
}

Dim commutative_atom(DimOp op, Dim a, Dim b) {
  return comes_before(a, b) ? atom(op, a, b) : atom(op, b, a);
}

Dim broadcast(Dim a, Dim b) {
  if (a == b || b == 1) return a;
  if (a == 1 || b.is_number()) return b;
  if (a.is_number()) return a;
  for (const auto& [whole, part] : {std::pair(a, b), std::pair(b, a)}) {
    const DimParts parts = parts_of(whole);
    if (parts.op == DimOp::broadcast && (parts.left == part || parts.right == part)) return whole;
    // min(part, c) with c > 1, the length of a slice of a position table, is 1 only if `part` is.
    if (parts.op == DimOp::min && parts.left == part && exceeds(parts.right, 1)) return part;
  }
  return commutative_atom(DimOp::broadcast, a, b);
}

std::string as_factor(Dim dim) {
  const DimOp op = parts_of(dim).op;
  return op == DimOp::add || op == DimOp::floor_div ? "(" + to_string(dim) + ")" : to_string(dim);
}

// Prints the terms in alphabetical order, not in the hash order of the sum's tree.
std::string sum_to_string(Dim sum) {
  const auto [variable, constant] = split_constant(sum);
  std::vector<Dim> terms;
  for (const auto& [monomial, coefficient] : polynomial_of(variable))
    terms.push_back(product_of(monomial) * coefficient);
  std::string text = join(terms, " + ");
  if (constant == 0) return text;
  return fmt::format("{} {} {}", text, constant < 0 ? '-' : '+', std::abs(constant));
}

void add_names_in(Dim dim, Shape& names) {
  if (dim.is_number()) return;
  const DimParts& parts = expression_of(dim).parts;
  if (parts.op == DimOp::name) return names.push_back(dim);
  add_names_in(parts.left, names);
  add_names_in(parts.right, names);
}

}  // namespace

Dim Dim::named(std::string_view name) { return intern({DimOp::name, std::string(name), 0, 0}); }

int64_t Dim::resolve() const {
  if (JitTracer* jit = jit_tracer()) return jit->fix(*this);
  throw OpenSize(
      fmt::format("the size '{}' is not known until the model runs, but a number is needed here",
                  *this),
      *this);
}

Dim operator+(Dim a, Dim b) {
  if (a.is_number() && b.is_number()) return add_checked(a.number(), b.number());
  return add_multiple(a, b, 1);
}

Dim operator-(Dim a, Dim b) { return add_multiple(a, b, -1); }

Dim operator*(Dim a, Dim b) {
  if (a.is_number() && b.is_number()) return multiply_checked(a.number(), b.number());
  if (a.is_number()) return add_multiple(0, b, a.number());
  if (b.is_number()) return add_multiple(0, a, b.number());
  Polynomial product;
  const Polynomial right_terms = polynomial_of(b);
  for (const auto& [left, left_coefficient] : polynomial_of(a)) {
    for (const auto& [right, right_coefficient] : right_terms) {
      Monomial both;
      std::ranges::merge(left, right, std::back_inserter(both), comes_before);
      add_term(product, both, multiply_checked(left_coefficient, right_coefficient));
    }
    // Twice the limit, since later terms may cancel some of these.
    if (std::ssize(product) > 2 * kMaxTerms) fail_too_many_terms();
  }
  return to_dim(product);
}

Dim floor_div(Dim a, Dim b) {
  if (b == 0) fail("a size is divided by zero");
  if (a.is_number() && b.is_number()) return divide_down(a.number(), b.number());
  if (a == b) return 1;
  if (const auto quotient = divide_exactly(a, b)) return *quotient;
  if (exceeds(b, 0)) return divide_by_number(a, b.number());
  return atom(DimOp::floor_div, a, b);
}

DimParts parts_of(Dim dim) { return dim.is_number() ? DimParts{} : expression_of(dim).parts; }

Dim combine(DimOp op, Dim left, Dim right) {
  switch (op) {
    case DimOp::add:
      return left + right;
    case DimOp::multiply:
      return left * right;
    case DimOp::floor_div:
      return floor_div(left, right);
    case DimOp::min:
    case DimOp::max:
      if (left.is_number() && right.is_number()) {
        return (left.number() < right.number()) == (op == DimOp::min) ? left : right;
      }
      if (surely_not_negative(right - left)) return op == DimOp::min ? left : right;
      if (surely_not_negative(left - right)) return op == DimOp::min ? right : left;
      return commutative_atom(op, left, right);
    case DimOp::broadcast:
      return broadcast(left, right);
    default:
      fail("{} is not an operation on two sizes", static_cast<int>(op));
  }
}

bool symbols_differ(Dim a, Dim b) {
  if (const std::optional<int64_t> gap = constant_difference(a, b)) return *gap != 0;
  JitTracer* const jit = jit_tracer();
  return jit != nullptr && jit->can_test(a - b) && !jit->is_zero(a - b);
}

bool symbol_is_less(Dim a, Dim b) {
  if (const std::optional<int64_t> gap = constant_difference(a, b)) return *gap < 0;
  JitTracer* const jit = jit_tracer();
  return jit != nullptr && jit->can_test(b - a) && jit->is_positive(b - a);
}

std::optional<int64_t> constant_difference(Dim a, Dim b) {
  const Offset first = split_constant(a);
  const Offset second = split_constant(b);
  if (first.variable != second.variable) return std::nullopt;
  return first.constant - second.constant;
}

bool surely_not_negative(Dim dim) {
  return dim.is_number() ? dim.number() >= 0 : expression_of(dim).is_never_negative;
}

std::string to_string(Dim dim) {
  const auto [op, name, left, right] = parts_of(dim);
  switch (op) {
    case DimOp::number:
      return std::to_string(dim.number());
    case DimOp::name:
      return name;
    case DimOp::add:
      return sum_to_string(dim);
    case DimOp::multiply:
      return as_factor(left) + " * " + as_factor(right);
    case DimOp::floor_div:
      return as_factor(left) + " // " +
             (parts_of(right).op == DimOp::multiply ? "(" + to_string(right) + ")"
                                                    : as_factor(right));
    case DimOp::min:
      return fmt::format("min({}, {})", left, right);
    case DimOp::max:
      return fmt::format("max({}, {})", left, right);
    case DimOp::broadcast:
      break;
  }
  return fmt::format("broadcast({}, {})", left, right);
}

std::string to_string(const Shape& shape) { return "[" + join(shape) + "]"; }

Shape names_in(Dim dim) {
  Shape names;
  add_names_in(dim, names);
  return names;
}

int64_t complexity_of(Dim dim) { return dim.is_number() ? 0 : expression_of(dim).tree_nodes; }

DimBindings DimBindings::inside(const DimBindings& outer) {
  DimBindings inner;
  inner.outer_ = &outer;
  return inner;
}

void DimBindings::bind(Dim name, Dim value) {
  values_[DimCode::of(name)] = value;
  if (!applied_.empty()) applied_.clear();
}

Dim DimBindings::apply(Dim dim) {
  if (dim.is_number()) return dim;
  const int64_t code = DimCode::of(dim);
  for (const DimBindings* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto bound = scope->values_.find(code); bound != scope->values_.end())
      return bound->second;
  }
  if (const auto known = applied_.find(code); known != applied_.end()) return known->second;
  const DimParts& parts = expression_of(dim).parts;
  if (parts.op == DimOp::name) return dim;
  const Dim result = combine(parts.op, apply(parts.left), apply(parts.right));
  applied_[code] = result;
  return result;
}

Shape DimBindings::apply(const Shape& shape) {
  Shape result;
  for (const Dim dim : shape) result.push_back(apply(dim));
  return result;
}

}  // namespace upslope
