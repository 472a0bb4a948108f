#include "autograd/program_gradient.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "autograd/history.h"
#include "core/error.h"
#include "ops/elementwise/elementwise.h"

namespace upslope::autograd {
namespace {

using Partial = std::optional<Expr>;  // none where the derivative is zero

// What the gradient `g` of an operation's result `r` gives to each operand.
std::array<Partial, 3> pull_back(ScalarOp op, const Expr& g, const Expr& r,
                                 const std::array<Expr, 3>& operands) {
  using namespace scalar;
  const auto& [a, b, c] = operands;
  const auto unless = [&](const Expr& condition, const Expr& value) {
    return where(condition, 0, value);
  };
  const auto shared = [&] { return where(eq(a, b), g * 0.5, g); };
  switch (op) {
    case ScalarOp::neg:
      return {-g};
    case ScalarOp::abs:
      return {g * sign(a)};
    case ScalarOp::relu:
      return {unless(le(r, 0), g)};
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
      return {unless(le(a, -3), where(lt(a, 3), g * (a / 3 + 0.5), g))};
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
      // A base of 1 in place of 0 keeps infinities out of the terms that are zero anyway.
      const Expr base = where(eq(a, 0) * le(0, b), 1, a);
      const Expr has_inverse = lt(abs(1 / a), std::numeric_limits<double>::infinity());
      const Expr lowered = pow(where(eq(b, 0) * eq(has_inverse, 0), 1, a), b - 1);
      return {g * b * lowered, g * pow(base, b) * log(base)};
    }
    case ScalarOp::minimum:
      return {unless(lt(b, a), shared()), unless(lt(a, b), shared())};
    case ScalarOp::maximum:
      return {unless(lt(a, b), shared()), unless(lt(b, a), shared())};
    case ScalarOp::where:
      return {Partial(), where(a, g, 0), where(a, 0, g)};
    case ScalarOp::clamp:
      return {where(le(b, a) * le(a, c), g, 0), where(lt(a, b) * le(b, c), g, 0),
              where(lt(c, maximum(a, b)), g, 0)};
    // Steps, and what has no real operand. There is no default, so the compiler names a new one.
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

struct InputGradient {
  // Takes the output's gradient, and then `reads`.
  ProgramPtr program;
  // Forward's inputs by number; one past them is its result.
  SmallVector<size_t, 4> reads;
};

struct Derivatives {
  explicit Derivatives(const Program& program) : name(function_name(program.name())) {
    const int count = program.input_count();
    const std::vector<Instruction>& code = program.instructions();
    std::vector<Expr> values = program.formulas(input_exprs(count));
    values.back() = Expr::input(count);
    std::vector<Partial> adjoints(code.size());
    adjoints.back() = Expr::input(count + 1);
    std::vector<Partial> totals(count);
    const auto add = [](Partial& total, const Partial& term) {
      if (term) total = total ? *total + *term : *term;
    };
    for (size_t index = code.size(); index-- > 0;) {
      const auto& [op, operands, constant] = code[index];
      const Partial adjoint = adjoints[index];
      if (op == ScalarOp::input) add(totals[operands[0]], adjoint);
      if (!adjoint || info(op).arity == 0) continue;
      const auto terms = pull_back(op, *adjoint, values[index],
                                   {values[operands[0]], values[operands[1]], values[operands[2]]});
      for (int i = 0; i < info(op).arity; ++i) add(adjoints[operands[i]], terms.at(i));
    }
    for (const Partial& total : totals) {
      inputs.push_back(
          compact(*make_program(program.name() + "_backward", count + 2, total.value_or(0))));
    }
  }

  // Drops the inputs that the program does not read, so that forward need not keep them.
  static InputGradient compact(const Program& full) {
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

  void keep_operands(TensorSpan operands, const Tensor& output) {
    for (size_t input = 0; input < inputs.size(); ++input) {
      if (!inputs[input].node) continue;
      for (const size_t read : derivatives().inputs[input].reads) {
        if (std::ranges::count(kept_, read) > 0) continue;
        kept_.push_back(static_cast<uint16_t>(read));
      }
    }
    saved.reserve(kept_.size());
    for (const size_t read : kept_) save(read < operands.size() ? operands[read] : output);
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
        operands.push_back(step.saved(std::ranges::find(kept_, read) - kept_.begin()));
      }
      // One that the engine will sum down is not rounded until then.
      const Output& target = inputs[input].node->outputs[inputs[input].output];
      const DType dtype = target.sizes == outputs[0].sizes ? target.dtype : compute_;
      gradients[input] = elementwise(program, operands, compute_, dtype);
    }
    return gradients;
  }

 private:
  const Derivatives& derivatives() const { return program_->derived<Derivatives>(); }

  ProgramPtr program_;
  DType compute_;
  SmallVector<uint16_t, 4> kept_;  // which operand each saved tensor is
};

}  // namespace

void record_elementwise(const ProgramPtr& program, DType compute, TensorSpan inputs,
                        const Tensor& output) {
  auto node = make_node<ElementwiseNode>(program, compute);
  ElementwiseNode& recorded = *node;
  recorded.connect(inputs);
  if (std::ranges::none_of(node->inputs, [](const Edge& edge) { return edge.node != nullptr; }))
    return;
  recorded.describe_output(output);
  output.impl().history = {std::move(node), 0};
  recorded.keep_operands(inputs, output);
}

}  // namespace upslope::autograd
