// A symbolic Dim is a polynomial with integer coefficients. Its variables, called atoms, are names
// and the operations that a polynomial cannot express (floor division, min, max, broadcast).
#include "core/dim.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <numeric>
#include <optional>
#include <tuple>
#include <vector>

#include "core/error.h"
#include "core/locks.h"

namespace upslope {
namespace {

using Monomial = std::vector<int64_t>;           // codes of atoms, sorted; empty for the constant
using Polynomial = std::map<Monomial, int64_t>;  // to coefficients, none of them zero

constexpr int64_t kFirstCode = std::numeric_limits<int64_t>::min();
// Real models stay below 100. The cap bounds the time and stack that any walk of a Dim can take.
constexpr int64_t kMostTreeNodes = 2000;

struct Expression {
  DimParts parts;
  Polynomial polynomial;
  int64_t tree_nodes = 1;
};

// Every expression that this process has met. Entries never change or move.
class ExpressionTable {
 public:
  static ExpressionTable& get() {
    static auto* table = new ExpressionTable;  // outlives other static objects that hold Dims
    return *table;
  }

  const Expression& at(Dim dim) {
    const std::lock_guard lock(mutex_);
    return expressions_[DimCode::of(dim) - kFirstCode];
  }

  // An empty polynomial means that the expression is an atom.
  Dim intern(const DimParts& parts, Polynomial polynomial) {
    const int64_t tree_nodes = 1 + count_nodes(parts.left) + count_nodes(parts.right);
    if (tree_nodes > kMostTreeNodes) fail("a size depends on others in too complicated a way");
    const std::lock_guard lock(mutex_);
    const auto [entry, is_new] = codes_.try_emplace(
        {parts.op, parts.name, DimCode::of(parts.left), DimCode::of(parts.right)},
        kFirstCode + static_cast<int64_t>(expressions_.size()));
    if (is_new) {
      if (polynomial.empty()) polynomial[{entry->second}] = 1;
      expressions_.push_back({parts, std::move(polynomial), tree_nodes});
    }
    return DimCode::to_dim(entry->second);
  }

 private:
  int64_t count_nodes(Dim dim) { return dim.is_number() ? 0 : at(dim).tree_nodes; }

  Mutex mutex_;
  std::deque<Expression> expressions_;
  std::map<std::tuple<DimOp, std::string, int64_t, int64_t>, int64_t> codes_;
};

int64_t in_range(bool overflowed, int64_t value) {
  if (overflowed || DimCode::of(value) != value) fail("a size overflows 64 bits");
  return value;
}

int64_t add_checked(int64_t a, int64_t b) {
  int64_t sum = 0;
  const bool overflowed = __builtin_add_overflow(a, b, &sum);
  return in_range(overflowed, sum);
}

int64_t multiply_checked(int64_t a, int64_t b) {
  int64_t product = 0;
  const bool overflowed = __builtin_mul_overflow(a, b, &product);
  return in_range(overflowed, product);
}

int64_t divide_down(int64_t a, int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

void add_term(Polynomial& polynomial, const Monomial& monomial, int64_t coefficient) {
  int64_t& total = polynomial[monomial];
  total = add_checked(total, coefficient);
  if (total == 0) polynomial.erase(monomial);
}

Polynomial polynomial_of(Dim dim) {
  if (!dim.is_number()) return ExpressionTable::get().at(dim).polynomial;
  return dim == 0 ? Polynomial{} : Polynomial{{{}, dim.number()}};
}

Dim atom(DimOp op, Dim left, Dim right) {
  return ExpressionTable::get().intern({op, "", left, right}, {});
}

Dim term_to_dim(const Monomial& monomial, int64_t coefficient) {
  Dim product = coefficient;
  Monomial so_far;
  for (const int64_t code : monomial) {
    so_far.push_back(code);
    const Dim factor = DimCode::to_dim(code);
    product = product == 1 ? factor
                           : ExpressionTable::get().intern({DimOp::multiply, "", product, factor},
                                                           {{so_far, coefficient}});
  }
  return product;
}

Dim to_dim(const Polynomial& polynomial) {
  Dim sum = 0;
  Polynomial so_far;
  for (auto term = polynomial.rbegin(); term != polynomial.rend(); ++term) {  // constant last
    so_far.insert(*term);
    const Dim next = term_to_dim(term->first, term->second);
    sum = sum == 0 ? next : ExpressionTable::get().intern({DimOp::add, "", sum, next}, so_far);
  }
  return sum;
}

// The quotient, if `divisor` is one term that divides every term of `dividend`.
std::optional<Dim> divide_exactly(Dim dividend, Dim divisor) {
  const Polynomial below = polynomial_of(divisor);
  if (below.size() != 1) return std::nullopt;
  const auto& [factors, scale] = *below.begin();
  Polynomial quotient;
  for (const auto& [monomial, coefficient] : polynomial_of(dividend)) {
    if (coefficient % scale != 0 || !std::ranges::includes(monomial, factors)) return std::nullopt;
    Monomial rest;
    std::ranges::set_difference(monomial, factors, std::back_inserter(rest));
    quotient[rest] = coefficient / scale;
  }
  return to_dim(quotient);
}

// Brings chains of strided windows to the one form (size + c) // d, so that two branches of a
// network that end at the same size are seen to.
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
  if (inner.op == DimOp::floor_div && surely_less(0, inner.right)) {
    return to_dim(whole) + floor_div(inner.left + inner.right * constant, inner.right * divisor);
  }
  return to_dim(whole) + atom(DimOp::floor_div, remainder, divisor);
}

Dim symmetric_atom(DimOp op, Dim a, Dim b) {
  return DimCode::of(a) < DimCode::of(b) ? atom(op, a, b) : atom(op, b, a);
}

Dim broadcast(Dim a, Dim b) {
  if (a == b || b == 1) return a;
  if (a == 1 || b.is_number()) return b;
  if (a.is_number()) return a;
  for (const auto& [whole, part] : {std::pair(a, b), std::pair(b, a)}) {
    const DimParts parts = parts_of(whole);
    if (parts.op == DimOp::broadcast && (parts.left == part || parts.right == part)) return whole;
    // As for a slice of a table of positions: it is 1 only if `part` is.
    if (parts.op == DimOp::min && parts.left == part && surely_less(1, parts.right)) return part;
  }
  return symmetric_atom(DimOp::broadcast, a, b);
}

std::string as_factor(Dim dim) {
  const DimOp op = parts_of(dim).op;
  return op == DimOp::add || op == DimOp::floor_div ? "(" + to_string(dim) + ")" : to_string(dim);
}

}  // namespace

Dim Dim::named(std::string_view name) {
  return ExpressionTable::get().intern({DimOp::name, std::string(name), 0, 0}, {});
}

void Dim::throw_symbolic() const {
  fail("the size '{}' is not known until the model runs, but a number is needed here", *this);
}

Dim operator+(Dim a, Dim b) {
  if (a.is_number() && b.is_number()) return add_checked(a.number(), b.number());
  Polynomial sum = polynomial_of(a);
  for (const auto& [monomial, coefficient] : polynomial_of(b)) add_term(sum, monomial, coefficient);
  return to_dim(sum);
}

Dim operator-(Dim a, Dim b) { return a + b * -1; }

Dim operator*(Dim a, Dim b) {
  if (a.is_number() && b.is_number()) return multiply_checked(a.number(), b.number());
  Polynomial product;
  const Polynomial right_terms = polynomial_of(b);
  for (const auto& [left, left_coefficient] : polynomial_of(a)) {
    for (const auto& [right, right_coefficient] : right_terms) {
      Monomial both;
      std::ranges::merge(left, right, std::back_inserter(both));
      add_term(product, both, multiply_checked(left_coefficient, right_coefficient));
    }
  }
  return to_dim(product);
}

Dim floor_div(Dim a, Dim b) {
  if (b == 0) fail("a size is divided by zero");
  if (a.is_number() && b.is_number()) return divide_down(a.number(), b.number());
  if (a == b) return 1;
  if (const auto quotient = divide_exactly(a, b)) return *quotient;
  if (surely_less(0, b)) return divide_by_number(a, b.number());
  return atom(DimOp::floor_div, a, b);
}

DimParts parts_of(Dim dim) {
  return dim.is_number() ? DimParts{} : ExpressionTable::get().at(dim).parts;
}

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
      return symmetric_atom(op, left, right);
    case DimOp::broadcast:
      return broadcast(left, right);
    default:
      fail("{} is not an operation on two sizes", static_cast<int>(op));
  }
}

bool surely_not_negative(Dim dim) {
  const auto [op, name, left, right] = parts_of(dim);
  if (op == DimOp::number) return dim.number() >= 0;
  if (op == DimOp::max) return surely_not_negative(left) || surely_not_negative(right);
  return op == DimOp::name || (surely_not_negative(left) && surely_not_negative(right));
}

std::string to_string(Dim dim) {
  const auto [op, name, left, right] = parts_of(dim);
  switch (op) {
    case DimOp::number:
      return std::to_string(dim.number());
    case DimOp::name:
      return name;
    case DimOp::add:
      if (surely_less(right, 0)) return fmt::format("{} - {}", left, -right.number());
      return fmt::format("{} + {}", left, right);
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
    default:
      return fmt::format("broadcast({}, {})", left, right);
  }
}

std::string to_string(const Shape& shape) { return "[" + join(shape) + "]"; }

Shape names_in(Dim dim) {
  if (dim.is_number()) return {};
  const DimParts parts = parts_of(dim);
  if (parts.op == DimOp::name) return {dim};
  Shape names = names_in(parts.left);
  for (const Dim name : names_in(parts.right)) names.push_back(name);
  return names;
}

int64_t complexity_of(Dim dim) {
  return dim.is_number() ? 0 : ExpressionTable::get().at(dim).tree_nodes;
}

void DimBindings::bind(Dim name, Dim value) {
  values_[DimCode::of(name)] = value;
  applied_.clear();
}

Dim DimBindings::apply(Dim dim) {
  if (dim.is_number()) return dim;
  for (const auto* table : {&values_, &applied_}) {
    if (const auto known = table->find(DimCode::of(dim)); known != table->end())
      return known->second;
  }
  const DimParts parts = parts_of(dim);
  if (parts.op == DimOp::name) return dim;
  const Dim result = combine(parts.op, apply(parts.left), apply(parts.right));
  applied_[DimCode::of(dim)] = result;
  return result;
}

Shape DimBindings::apply(const Shape& shape) {
  Shape result;
  for (const Dim dim : shape) result.push_back(apply(dim));
  return result;
}

}  // namespace upslope
