// The gradients of all elementwise operators. Each is a Program of scalar operations, so one table
// of scalar derivatives serves them all. Reverse-mode differentiation of the instructions gives one
// backward Program for each input, which is derived once and cached in the forward Program.
#include "autograd/elementwise_gradients.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "autograd/history.h"
#include "core/error.h"
#include "ops/elementwise/elementwise.h"

namespace upslope::autograd {
namespace {

using Partial = std::optional<Expr>;  // empty where the derivative is zero

// The derivative table: the gradient of each operand of r = op(a, b, c), given the gradient g of r.
std::array<Partial, 3> scalar_vjp(ScalarOp op, const Expr& g, const Expr& r,
                                  const std::array<Expr, 3>& operands) {
  using namespace scalar;
  const auto& [a, b, c] = operands;
  const auto zero_if = [&](const Expr& condition, const Expr& value) {
    return where(condition, 0, value);
  };
  const auto split_on_tie = [&] { return where(eq(a, b), g * 0.5, g); };
  switch (op) {
    case ScalarOp::neg:
      return {-g};
    case ScalarOp::abs:
      return {g * sign(a)};
    case ScalarOp::relu:
      return {zero_if(le(r, 0), g)};
    case ScalarOp::sqrt:
      return {g / (r * 2)};
    case ScalarOp::exp:
      return {g * r};
    case ScalarOp::expm1:
      return {g * exp(a)};
    case ScalarOp::log:
      return {g / a};
    case ScalarOp::log1p:
      return {g / (a + 1)};
    case ScalarOp::sin:
      return {g * cos(a)};
    case ScalarOp::cos:
      return {-g * sin(a)};
    case ScalarOp::tanh:
      return {g * (1 - r * r)};
    case ScalarOp::sigmoid:
      return {g * (r * (1 - r))};
    case ScalarOp::atan:
      return {g / (a * a + 1)};
    case ScalarOp::erf:
      return {g * (2 * std::numbers::inv_sqrtpi) * exp(-(a * a))};
    case ScalarOp::silu:
      return {g * (sigmoid(a) * (a * (1 - sigmoid(a)) + 1))};
    case ScalarOp::gelu: {
      constexpr double kRootHalf = 1 / std::numbers::sqrt2;
      const Expr density = exp(a * a * -0.5) * (kRootHalf * std::numbers::inv_sqrtpi);
      return {g * (erf(a * kRootHalf) * 0.5 + 0.5 + a * density)};
    }
    case ScalarOp::hardswish:
      return {zero_if(le(a, -3), where(lt(a, 3), g * (a / 3 + 0.5), g))};
    case ScalarOp::add:
      return {g, g};
    case ScalarOp::sub:
      return {g, -g};
    case ScalarOp::mul:
      return {g * b, g * a};
    case ScalarOp::div:
      return {g / b, -g * (a / b / b)};
    case ScalarOp::remainder:
      return {g, -g * floor_divide(a, b)};
    case ScalarOp::fmod:
      return {g, -g * trunc(a / b)};
    case ScalarOp::pow: {
      // Where a term is zero anyway, a base of 1 replaces one of 0, to avoid 0 * inf = NaN.
      const Expr base = where(eq(a, 0), where(le(0, b), 1, a), a);
      const Expr has_inverse = lt(abs(1 / a), std::numeric_limits<double>::infinity());
      const Expr power_below = pow(where(eq(b, 0), where(has_inverse, a, 1), a), b - 1);
      return {g * b * power_below, g * pow(base, b) * log(base)};
    }
    case ScalarOp::minimum:
      return {zero_if(lt(b, a), split_on_tie()), zero_if(lt(a, b), split_on_tie())};
    case ScalarOp::maximum:
      return {zero_if(lt(a, b), split_on_tie()), zero_if(lt(b, a), split_on_tie())};
    case ScalarOp::clamp:
      return {where(le(b, a), where(le(a, c), g, 0), 0), where(lt(a, b) * le(b, c), g, 0),
              where(lt(c, maximum(a, b)), g, 0)};
    // Step functions, and operations with no floating operand. There is no default case, so that
    // the compiler reports a new ScalarOp that is missing here.
    case ScalarOp::where:  // see propagate
    case ScalarOp::input:
    case ScalarOp::constant:
    case ScalarOp::sign:
    case ScalarOp::floor:
    case ScalarOp::ceil:
    case ScalarOp::round:
    case ScalarOp::trunc:
    case ScalarOp::floor_divide:
    case ScalarOp::eq:
    case ScalarOp::ne:
    case ScalarOp::lt:
    case ScalarOp::le:
    case ScalarOp::bitwise_and:
    case ScalarOp::bitwise_or:
    case ScalarOp::bitwise_xor:
      return {};
  }
  fail("{}: has no gradient", info(op).name);
}

Partial sum_of(const Partial& a, const Partial& b) { return a && b ? *a + *b : (a ? a : b); }

// The gradient of an instruction's value: where(condition, yes, no), or without a condition just
// `yes`. The `where` is put off, since the two branches of one in forward mostly meet again, and
// then need one selection instead of two and a sum.
struct Adjoint {
  const Expr* condition = nullptr;
  Partial yes;
  Partial no;

  Partial value() const {
    if (condition == nullptr || (!yes && !no)) return yes;
    return scalar::where(*condition, yes.value_or(0), no.value_or(0));
  }

  void add(const Adjoint& term) {
    if (!term.yes && !term.no) return;
    if (!yes && !no) condition = term.condition;
    *this = condition == term.condition
                ? Adjoint{condition, sum_of(yes, term.yes), sum_of(no, term.no)}
                : Adjoint{nullptr, sum_of(value(), term.value())};
  }
};

// Passes the gradient of one instruction's value on to those of its operands.
void propagate(const Instruction& instruction, size_t index, const std::vector<Expr>& values,
               std::vector<Adjoint>& adjoints) {
  const auto& [op, operands, constant] = instruction;
  Adjoint adjoint = adjoints[index];
  if (!adjoint.yes && !adjoint.no) return;
  if (op == ScalarOp::where) {
    const Expr* const condition = &values[operands[0]];
    if (adjoint.condition != condition) adjoint = {condition, adjoint.value(), adjoint.value()};
    adjoints[operands[1]].add({condition, adjoint.yes, {}});
    adjoints[operands[2]].add({condition, {}, adjoint.no});
    return;
  }
  if (adjoint.yes && adjoint.no) adjoint = {nullptr, adjoint.value()};
  const auto terms = scalar_vjp(op, adjoint.yes ? *adjoint.yes : *adjoint.no, values[index],
                                {values[operands[0]], values[operands[1]], values[operands[2]]});
  for (int i = 0; i < info(op).arity; ++i) {
    adjoints[operands[i]].add({adjoint.condition, adjoint.yes ? terms.at(i) : Partial(),
                               adjoint.yes ? Partial() : terms.at(i)});
  }
}

// "leaky_relu" becomes "LeakyReluFunction".
std::string function_name(std::string_view program_name) {
  std::string name;
  bool starts_word = true;
  for (const char letter : program_name) {
    if (letter != '_') name += starts_word ? static_cast<char>(std::toupper(letter)) : letter;
    starts_word = letter == '_' || letter == '+';
  }
  return name + "Function";
}

// How to compute the gradient of one input.
struct InputGradient {
  // Its inputs are the output's gradient, then the tensors that `reads` lists.
  ProgramPtr program;
  // Indices of forward's inputs. The index after the last input means forward's result.
  SmallVector<size_t, 4> reads;
};

// The backward programs of one forward program.
struct Derivatives {
  explicit Derivatives(const Program& program) : name(function_name(program.name())) {
    const int count = program.input_count();
    const std::vector<Instruction>& code = program.instructions();
    // Backward's inputs are forward's `count` inputs, its result, and the result's gradient. Values
    // in between are recomputed from the inputs rather than saved.
    std::vector<Expr> values = program.formulas(input_exprs(count));
    values.back() = Expr::input(count);
    std::vector<Adjoint> adjoints(code.size());
    adjoints.back().yes = Expr::input(count + 1);
    std::vector<Partial> totals(count);  // the gradient of each input
    for (size_t index = code.size(); index-- > 0;) {
      const auto& [op, operands, constant] = code[index];
      if (op == ScalarOp::input)
        totals[operands[0]] = sum_of(totals[operands[0]], adjoints[index].value());
      if (info(op).arity > 0) propagate(code[index], index, values, adjoints);
    }
    for (const Partial& total : totals) {
      inputs.push_back(without_unused_inputs(
          *make_program(program.name() + "_backward", count + 2, total.value_or(0))));
    }
  }

  // Drops the inputs that the program does not read, so that forward need not save them, and moves
  // the gradient from last place to first.
  static InputGradient without_unused_inputs(const Program& full) {
    InputGradient result;
    std::vector<Expr> renumbered(full.input_count(), Expr::input(0));
    for (const auto& [op, operands, constant] : full.instructions()) {
      if (op != ScalarOp::input || operands[0] + 1 == full.input_count()) continue;
      result.reads.push_back(operands[0]);
      renumbered[operands[0]] = Expr::input(static_cast<int>(result.reads.size()));
    }
    result.program =
        make_program(full.name(), static_cast<int>(result.reads.size()) + 1, full(renumbered));
    return result;
  }

  std::string name;
  std::vector<InputGradient> inputs;
};

class ElementwiseNode final : public Node {
 public:
  ElementwiseNode(ProgramPtr program, DType compute)
      : program_(std::move(program)), compute_(compute) {}

  std::string name() const override { return derivatives().name; }

  // Saves the inputs that the gradients that will be needed read, and no others. Returns whether
  // they read the result too, which the caller must then save.
  bool save_inputs(TensorSpan operands) {
    bool reads_result = false;
    for (size_t input = 0; input < inputs.size(); ++input) {
      if (!inputs[input].node) continue;
      for (const size_t read : derivatives().inputs[input].reads) {
        reads_result |= read == operands.size();
        if (read == operands.size() || std::ranges::count(saved_operands_, read) > 0) continue;
        saved_operands_.push_back(static_cast<uint16_t>(read));
      }
    }
    saved.reserve(saved_operands_.size() + (reads_result ? 1 : 0));
    for (const size_t read : saved_operands_) save(operands[read]);
    return reads_result;
  }

  Tensors backward(const Step& step) override {
    Tensors gradients(inputs.size());
    for (size_t input = 0; input < inputs.size(); ++input) {
      if (!step.needs[input]) continue;
      const auto& [program, reads] = derivatives().inputs[input];
      if (program->is_identity()) {
        gradients[input] = step.grad();
        continue;
      }
      Tensors operands(1, step.grad());
      for (const size_t read : reads) {
        operands.push_back(
            step.saved(std::ranges::find(saved_operands_, read) - saved_operands_.begin()));
      }
      // The gradient of a broadcast input stays in the compute type until the engine has summed it.
      const Output& target = inputs[input].node->outputs[inputs[input].output];
      const bool is_rounded = target.dtype != compute_ && input_shape(input) == step.grad().shape();
      const DType dtype = is_rounded ? target.dtype : compute_;
      gradients[input] = elementwise(program, operands, compute_, dtype);
    }
    return gradients;
  }

 private:
  const Derivatives& derivatives() const { return program_->derived<Derivatives>(); }

  ProgramPtr program_;
  DType compute_;
  // For each slot, its index as in `reads`. The result is not listed, and has the slot after those.
  SmallVector<uint16_t, 4> saved_operands_;
};

// Makes a node the output's history, and returns it. Null if no input requires a gradient.
ElementwiseNode* attach_node(const ProgramPtr& program, DType compute, TensorSpan inputs,
                             const Tensor& output) {
  auto node = make_node<ElementwiseNode>(program, compute);
  ElementwiseNode& attached = *node;
  attached.connect(inputs);
  if (std::ranges::none_of(node->inputs, [](const Edge& edge) { return edge.node != nullptr; }))
    return nullptr;
  attached.describe_output(output);
  output.impl().history = {std::move(node), 0};
  return &attached;
}

}  // namespace

void record_elementwise(const ProgramPtr& program, DType compute, TensorSpan inputs,
                        const Tensor& output) {
  ElementwiseNode* const node = attach_node(program, compute, inputs, output);
  if (node != nullptr && node->save_inputs(inputs)) node->save(output);
}

void record_elementwise_write(const ProgramPtr& program, DType compute, TensorSpan inputs,
                              const Tensor& output, FunctionRef<void()> write) {
  ElementwiseNode* const node = attach_node(program, compute, inputs, output);
  const bool reads_result = [&] {
    const CopyOnSave old_values(*output.impl().storage);
    return node != nullptr && node->save_inputs(inputs);
  }();
  write();
  if (reads_result) node->saved.emplace_back(output, /*allows_writes=*/true).own_output = 0;
}

}  // namespace upslope::autograd
