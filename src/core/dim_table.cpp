#include "core/dim_table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <vector>

#include "core/error.h"
#include "core/locks.h"

namespace upslope {
namespace {

constexpr int64_t kFirstCode = std::numeric_limits<int64_t>::min();

// SplitMix64's finalizer.
uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

uint64_t hash_of(const DimParts& parts) {
  uint64_t hash = std::hash<std::string>()(parts.name) + static_cast<uint64_t>(parts.op);
  for (const Dim operand : {parts.left, parts.right})
    hash = mix(hash) + (operand.is_number() ? operand.number() : expression_of(operand).hash);
  return mix(hash);
}

// Fills in every field but the hash, and the key where that is the hash. `intern` adds those.
Expression describe(const DimParts& parts) {
  Expression expression{parts};
  if (parts.op == DimOp::name) return expression;
  const auto& [op, name, left, right] = parts;
  // A coefficient or an added constant does not count as a term.
  const int32_t terms_of_number = op == DimOp::add || op == DimOp::multiply ? 0 : 1;
  expression.terms = 0;
  for (const Dim operand : {left, right}) {
    expression.terms += operand.is_number() ? terms_of_number : expression_of(operand).terms;
    expression.tree_nodes += static_cast<int32_t>(complexity_of(operand));
  }
  if (expression.terms > kMaxTerms) fail_too_many_terms();
  expression.is_never_negative = op == DimOp::max
                                     ? surely_not_negative(left) || surely_not_negative(right)
                                     : surely_not_negative(left) && surely_not_negative(right);
  if (op == DimOp::multiply && left.is_number()) expression.key = expression_of(right).key;
  if (op == DimOp::add && !right.is_number()) {
    expression.key = expression_of(left).key;
    expression.branching_bit = std::bit_floor(expression.key ^ expression_of(right).key);
  }
  return expression;
}

// Append-only. A symbolic Dim's code is kFirstCode plus its position here.
class ExpressionTable {
 public:
  // Needs no lock: an entry is complete before its Dim is handed out, and never moves.
  const Expression& at(Dim dim) const {
    const auto position = static_cast<uint64_t>(DimCode::of(dim) - kFirstCode) + 1;
    return starts_[std::bit_width(position | 1) - 1][position - std::bit_floor(position)];
  }

  Dim intern(const DimParts& parts) {
    Expression expression = describe(parts);
    expression.hash = hash_of(parts);
    const std::lock_guard lock(mutex_);
    for (;; expression.hash = mix(expression.hash + 1)) {
      const auto known = by_hash_.find(expression.hash);
      if (known == by_hash_.end()) return append(std::move(expression));
      const DimParts& other = at(known->second).parts;
      if (other.op == parts.op && other.name == parts.name && other.left == parts.left &&
          other.right == parts.right) {
        return known->second;
      }
    }
  }

 private:
  Dim append(Expression expression) {
    const DimParts& parts = expression.parts;
    if (parts.op != DimOp::add && !(parts.op == DimOp::multiply && parts.left.is_number()))
      expression.key = expression.hash;
    const uint64_t position = by_hash_.size() + 1;
    const auto block = std::bit_width(position | 1) - 1;
    if (std::has_single_bit(position)) {
      blocks_[block].reserve(position);
      starts_[block] = blocks_[block].data();
    }
    const Dim dim = DimCode::to_dim(kFirstCode + std::ssize(by_hash_));
    by_hash_.emplace(expression.hash, dim);
    blocks_[block].push_back(std::move(expression));
    return dim;
  }

  Mutex mutex_;
  std::unordered_map<uint64_t, Dim> by_hash_;
  // Block n has room for 2^n entries, so that none ever moves.
  std::array<std::vector<Expression>, 64> blocks_;
  std::array<const Expression*, 64> starts_{};
};

ExpressionTable& table() {
  static auto* all = new ExpressionTable;  // outlives other static objects that hold Dims
  return *all;
}

int64_t in_range(bool overflowed, int64_t value) {
  if (overflowed || DimCode::of(value) != value) fail("a size overflows 64 bits");
  return value;
}

Dim make_term(int64_t coefficient, Dim product) {
  if (coefficient == 0) return 0;
  return coefficient == 1 ? product : intern({DimOp::multiply, "", coefficient, product});
}

// In the three functions below, a sum has no constant term, and 0 is the empty sum.

// Makes a tree node over two sums, whose keys must differ in a bit above both their branching bits.
Dim join_sums(Dim a, Dim b) {
  if (a == 0) return b;
  if (b == 0) return a;
  if (expression_of(a).key > expression_of(b).key) std::swap(a, b);
  return intern({DimOp::add, "", a, b});
}

Dim scale_sum(Dim sum, int64_t factor) {
  if (sum == 0 || factor == 1) return sum;
  const DimParts& parts = expression_of(sum).parts;
  if (parts.op == DimOp::add)
    return join_sums(scale_sum(parts.left, factor), scale_sum(parts.right, factor));
  const auto [coefficient, product] = split_coefficient(sum);
  return make_term(multiply_checked(coefficient, factor), product);
}

// a + b * factor.
Dim merge_sums(Dim a, Dim b, int64_t factor) {
  if (b == 0) return a;
  if (a == 0) return scale_sum(b, factor);
  if (a == b && factor == -1) return 0;
  const Expression& first = expression_of(a);
  const Expression& second = expression_of(b);
  const uint64_t bit = std::max(first.branching_bit, second.branching_bit);
  if (std::bit_floor(first.key ^ second.key) > bit) return join_sums(a, scale_sum(b, factor));
  if (bit == 0) {
    const auto [coefficient, product] = split_coefficient(a);
    const int64_t added = multiply_checked(split_coefficient(b).coefficient, factor);
    return make_term(add_checked(coefficient, added), product);
  }
  const auto halves_of = [bit](Dim sum, const Expression& expression) -> std::pair<Dim, Dim> {
    if (expression.branching_bit == bit) return {expression.parts.left, expression.parts.right};
    return (expression.key & bit) == 0 ? std::pair(sum, Dim(0)) : std::pair(Dim(0), sum);
  };
  const auto [a_low, a_high] = halves_of(a, first);
  const auto [b_low, b_high] = halves_of(b, second);
  const Dim low = merge_sums(a_low, b_low, factor);
  return join_sums(low, merge_sums(a_high, b_high, factor));
}

}  // namespace

const Expression& expression_of(Dim dim) { return table().at(dim); }
Dim intern(const DimParts& parts) { return table().intern(parts); }

void fail_too_many_terms() {
  fail(
      "the formula for a size is over the limit of {} terms; fix some of the sizes, or join fewer "
      "tensors at once",
      kMaxTerms);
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

Offset split_constant(Dim dim) {
  if (dim.is_number()) return {0, dim.number()};
  const DimParts& parts = expression_of(dim).parts;
  if (parts.op == DimOp::add && parts.right.is_number()) return {parts.left, parts.right.number()};
  return {dim, 0};
}

Term split_coefficient(Dim term) {
  const DimParts& parts = expression_of(term).parts;
  if (parts.op == DimOp::multiply && parts.left.is_number())
    return {parts.left.number(), parts.right};
  return {1, term};
}

Dim add_multiple(Dim a, Dim b, int64_t factor) {
  if (factor == 0) return a;
  const Offset first = split_constant(a);
  const Offset second = split_constant(b);
  const int64_t constant = add_checked(first.constant, multiply_checked(second.constant, factor));
  const Dim variable = merge_sums(first.variable, second.variable, factor);
  if (variable == 0) return constant;
  return constant == 0 ? variable : intern({DimOp::add, "", variable, constant});
}

}  // namespace upslope
