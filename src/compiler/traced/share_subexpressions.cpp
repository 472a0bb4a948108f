// Value numbering. The instructions of all floating programs become terms, and equal terms are one.
// The programs are then rebuilt, and end at the terms that several of them need.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "compiler/traced/lifetimes.h"
#include "compiler/traced/passes.h"
#include "ops/elementwise/elementwise.h"

namespace upslope {
namespace {

constexpr int kNoTerm = -1;

struct Term {
  // An `input` with no operand loads `value`; with one, it converts that to `dtype`.
  ScalarOp op = ScalarOp::constant;
  std::array<int, 3> operands{kNoTerm, kNoTerm, kNoTerm};
  double constant = 0;
  ValueId value = -1;  // the first value of the graph that holds it, if one does
  DType compute = DType::float32;
  DType dtype = compute;

  Shape shape;
  size_t node = 0;  // the first that computes it
  bool is_constant = false;
  int root = kNoTerm;  // the term whose program computes it, which may be itself

  bool is_load() const { return op == ScalarOp::input && operands[0] == kNoTerm; }
  auto key() const {
    return std::tuple(op, operands, std::bit_cast<uint64_t>(constant), value, compute, dtype);
  }
};

class Sharer {
 public:
  Sharer(const Graph& graph, bool may_extend_lives)
      : graph_(graph),
        lifetimes_(graph),
        may_extend_lives_(may_extend_lives),
        first_equal_(graph.values.size()),
        term_of_(graph.values.size(), kNoTerm) {
    std::iota(first_equal_.begin(), first_equal_.end(), 0);
    for (position_ = 0; position_ < graph.nodes.size(); ++position_) {
      const Node& node = graph.nodes[position_];
      if (is_elementwise(node) && is_floating(node.attrs.get<DType>("compute")) && add_terms(node))
        continue;
      if (!is_opaque(node) || node.op_name == "iota") find_equal_node(node);
    }
    find_roots();
  }

  std::optional<Tensors> replace(const Node& node, const NewValues& values) {
    const auto position = static_cast<size_t>(&node - graph_.nodes.data());
    for (; next_term_ < std::ssize(terms_) && terms_[next_term_].node == position; ++next_term_) {
      if (terms_[next_term_].root == next_term_) add_node(next_term_, node, values);
    }
    if (node.outputs.empty()) return std::nullopt;
    const ValueId output = node.outputs[0];
    if (first_equal_[output] != output) {
      Tensors results;
      for (const ValueId id : node.outputs) results.push_back(values[first_equal_[id]]);
      return results;
    }
    return term_of_[output] == kNoTerm ? std::nullopt
                                       : std::optional(Tensors{tensors_.at(term_of_[output])});
  }

 private:
  bool can_reuse(size_t node, ValueId value) const {
    return may_extend_lives_ || !lifetimes_.has_opaque_node_between(node + 1, position_) ||
           (value >= 0 && lifetimes_.is_alive_at(value, position_));
  }

  void find_equal_node(const Node& node) {
    std::vector<ValueId> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) inputs.push_back(first_equal_[id]);
    constexpr int64_t kMaxCandidates = 16;
    std::vector<size_t>& candidates = nodes_[{node.op, inputs}];
    for (const size_t index :
         std::span(candidates).last(std::min(std::ssize(candidates), kMaxCandidates))) {
      const Node& other = graph_.nodes[index];
      if (other.attrs != node.attrs || !can_reuse(index, other.outputs[0])) continue;
      for (size_t i = 0; i < node.outputs.size(); ++i)
        first_equal_[node.outputs[i]] = other.outputs[i];
      return;
    }
    candidates.push_back(position_);
  }

  int add(Term term) {
    const auto [entry, is_new] = numbers_.try_emplace(term.key());
    if (!is_new) {
      const Term& known = terms_[entry->second];
      if (known.is_constant || known.is_load() || can_reuse(known.node, known.value))
        return entry->second;
    }
    term.node = position_;
    term.is_constant = !term.is_load();
    for (const int operand : term.operands) {
      if (operand == kNoTerm) continue;
      term.shape = broadcast_shapes("elementwise", term.shape, terms_[operand].shape);
      term.is_constant = term.is_constant && terms_[operand].is_constant;
    }
    terms_.push_back(std::move(term));
    return entry->second = static_cast<int>(terms_.size() - 1);
  }

  int constant(double number, DType compute) {
    return add({.constant = compute == DType::float32 ? static_cast<float>(number) : number,
                .compute = compute});
  }

  int load(ValueId id, DType compute) {
    id = first_equal_[id];
    const Value& value = graph_.values[id];
    if (const int term = term_of_[id];
        term != kNoTerm && terms_[term].compute == compute && terms_[term].dtype == compute) {
      return term;
    }
    if (const auto number = scalar_in(value, 0);
        number && (is_floating(value.type.dtype) || std::abs(*number) < 0x1p53))
      return constant(*number, compute);
    return add({.op = ScalarOp::input, .value = id, .compute = compute, .shape = value.type.shape});
  }

  // With the simplifications that change no result.
  int apply(ScalarOp op, std::array<int, 3> operands, DType compute) {
    auto& [a, b, c] = operands;
    const auto is_number = [&](int term) { return terms_[term].op == ScalarOp::constant; };
    if (int exponent = 0; op == ScalarOp::div && is_number(b) &&
                          std::frexp(terms_[b].constant, &exponent) == 0.5 &&
                          std::abs(exponent) < 100) {
      return apply(ScalarOp::mul, {a, constant(1 / terms_[b].constant, compute), c}, compute);
    }
    if ((op == ScalarOp::add || op == ScalarOp::mul) &&
        std::pair(is_number(a), a) > std::pair(is_number(b), b)) {
      std::swap(a, b);
    }
    if (op == ScalarOp::mul && is_number(b) && terms_[b].constant == 1) return a;
    if (op == ScalarOp::add && a == b)
      return apply(ScalarOp::mul, {a, constant(2, compute), c}, compute);
    if (const std::optional<int> term = absorb_negation(op, a, b, compute)) return *term;
    return add({.op = op, .operands = operands, .compute = compute});
  }

  // Gradients are full of negations. Each moves out through products, until a sum or another one
  // takes it.
  std::optional<int> absorb_negation(ScalarOp op, int a, int b, DType compute) {
    const auto of = [&](ScalarOp each, int x, int y = kNoTerm) {
      return apply(each, {x, y, kNoTerm}, compute);
    };
    const auto negated = [&](int id) {
      return id != kNoTerm && terms_[id].op == ScalarOp::neg ? terms_[id].operands[0] : kNoTerm;
    };
    const int x = negated(a);
    const int y = negated(b);
    if (op == ScalarOp::neg && x != kNoTerm) return x;
    if (op == ScalarOp::add && x != kNoTerm) return of(ScalarOp::sub, b, x);
    if (op == ScalarOp::add && y != kNoTerm) return of(ScalarOp::sub, a, y);
    if (op == ScalarOp::sub && y != kNoTerm) return of(ScalarOp::add, a, y);
    if ((op != ScalarOp::mul && op != ScalarOp::div) || (x == kNoTerm && y == kNoTerm))
      return std::nullopt;
    const Shape shape = broadcast_shapes("elementwise", terms_[a].shape, terms_[b].shape);
    if (x != kNoTerm && terms_[x].shape == shape) return of(ScalarOp::neg, of(op, x, b));
    if (y != kNoTerm && terms_[y].shape == shape) return of(ScalarOp::neg, of(op, a, y));
    return std::nullopt;
  }

  // Returns false if the node is to stay as it is.
  bool add_terms(const Node& node) {
    const DType compute = node.attrs.get<DType>("compute");
    std::vector<int> terms;
    for (const auto& [op, sources, number] :
         node.attrs.get<ProgramPtr>("program")->instructions()) {
      std::array<int, 3> operands{kNoTerm, kNoTerm, kNoTerm};
      for (int i = 0; i < info(op).arity; ++i) operands.at(i) = terms[sources[i]];
      terms.push_back(op == ScalarOp::input      ? load(node.inputs[sources[0]], compute)
                      : op == ScalarOp::constant ? constant(number, compute)
                                                 : apply(op, operands, compute));
    }
    const ValueId output = node.outputs[0];
    const TensorType& type = graph_.values[output].type;
    int result = terms.back();
    if (terms_[result].is_constant || terms_[result].shape != type.shape) return false;
    if (terms_[result].is_load()
            ? graph_.values[terms_[result].value].type.dtype != compute || type.dtype != compute
            : type.dtype != compute) {
      result = add({.op = ScalarOp::input,
                    .operands = {result, kNoTerm, kNoTerm},
                    .compute = compute,
                    .dtype = type.dtype});
    }
    if (terms_[result].value < 0) {
      terms_[result].value = output;
      term_of_[output] = result;
    }
    first_equal_[output] = terms_[result].value;
    return true;
  }

  // A term is computed within its reader's program, unless it has readers in several, or would be
  // repeated for each element that it is broadcast to. Kernels compute a single number only once.
  void find_roots() {
    for (int id = static_cast<int>(terms_.size()); id-- > 0;) {
      Term& term = terms_[id];
      if (term.value >= 0) term.root = id;
      if (term.is_constant || term.is_load()) term.root = kNoTerm;
      if (term.root == kNoTerm) continue;
      for (const int operand : term.operands) {
        if (operand == kNoTerm) continue;
        Term& inner = terms_[operand];
        const bool is_own = (inner.root != kNoTerm && inner.root != term.root) ||
                            inner.node != term.node ||
                            (inner.shape != term.shape && product(inner.shape) != 1);
        inner.root = is_own ? operand : term.root;
      }
    }
  }

  void add_node(int root, const Node& node, const NewValues& values) {
    Tensors inputs;
    std::unordered_map<int, Expr> formulas;
    const auto formula_of = [&](int id, const auto& self) -> Expr {
      if (const auto found = formulas.find(id); found != formulas.end()) return found->second;
      const Term& term = terms_[id];
      Expr formula = term.constant;
      if (term.root != root && !term.is_constant) {
        formula = Expr::input(static_cast<int>(inputs.size()));
        inputs.push_back(term.is_load() ? values[term.value] : tensors_.at(id));
      } else if (term.op == ScalarOp::input) {
        formula = self(term.operands[0], self);
      } else if (term.op != ScalarOp::constant) {
        std::vector<Expr> operands;
        operands.reserve(info(term.op).arity);
        for (int i = 0; i < info(term.op).arity; ++i)
          operands.push_back(self(term.operands.at(i), self));
        formula = Expr(term.op, std::move(operands));
      }
      return formulas.emplace(id, formula).first->second;
    };
    const Expr formula = formula_of(root, formula_of);
    const Attrs attrs{
        {"program", make_program(node.label(), static_cast<int>(inputs.size()), formula)},
        {"compute", terms_[root].compute},
        {"dtype", terms_[root].dtype}};
    tensors_[root] = values.builder().record(kElementwiseOp, inputs, attrs)[0];
  }

  const Graph& graph_;
  Lifetimes lifetimes_;
  bool may_extend_lives_;
  size_t position_ = 0;  // of the node that is being numbered
  std::vector<ValueId> first_equal_;
  std::vector<int> term_of_;  // for the values that are their own first equal
  std::vector<Term> terms_;
  std::map<decltype(Term().key()), int> numbers_;
  std::map<std::pair<const Op*, std::vector<ValueId>>, std::vector<size_t>> nodes_;
  int next_term_ = 0;
  std::unordered_map<int, Tensor> tensors_;  // of the roots
};

}  // namespace

Graph share_subexpressions(const Graph& graph, bool may_extend_lives) {
  Sharer sharer(graph, may_extend_lives);
  return rewrite(graph, [&](const Node& node, const NewValues& values) {
    return sharer.replace(node, values);
  });
}

}  // namespace upslope
