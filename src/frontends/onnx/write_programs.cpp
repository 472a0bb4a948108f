#include <numbers>

// An elementwise program as ONNX nodes.
#include "core/dtype.h"
#include "frontends/onnx/writer.h"

namespace upslope::onnx {
namespace {

using Value = Writer::Value;

// Those that ONNX has as they are.
const char* counterpart_of(ScalarOp op) {
  static const std::map<ScalarOp, const char*> names = {{ScalarOp::neg, "Neg"},
                                                        {ScalarOp::abs, "Abs"},
                                                        {ScalarOp::sign, "Sign"},
                                                        {ScalarOp::relu, "Relu"},
                                                        {ScalarOp::floor, "Floor"},
                                                        {ScalarOp::ceil, "Ceil"},
                                                        {ScalarOp::round, "Round"},
                                                        {ScalarOp::sqrt, "Sqrt"},
                                                        {ScalarOp::exp, "Exp"},
                                                        {ScalarOp::log, "Log"},
                                                        {ScalarOp::sin, "Sin"},
                                                        {ScalarOp::cos, "Cos"},
                                                        {ScalarOp::tanh, "Tanh"},
                                                        {ScalarOp::sigmoid, "Sigmoid"},
                                                        {ScalarOp::erf, "Erf"},
                                                        {ScalarOp::atan, "Atan"},
                                                        {ScalarOp::add, "Add"},
                                                        {ScalarOp::sub, "Sub"},
                                                        {ScalarOp::mul, "Mul"},
                                                        {ScalarOp::div, "Div"},
                                                        {ScalarOp::pow, "Pow"},
                                                        {ScalarOp::minimum, "Min"},
                                                        {ScalarOp::maximum, "Max"},
                                                        {ScalarOp::eq, "Equal"},
                                                        {ScalarOp::lt, "Less"},
                                                        {ScalarOp::le, "LessOrEqual"},
                                                        {ScalarOp::bitwise_and, "BitwiseAnd"},
                                                        {ScalarOp::bitwise_or, "BitwiseOr"},
                                                        {ScalarOp::bitwise_xor, "BitwiseXor"}};
  const auto found = names.find(op);
  return found == names.end() ? nullptr : found->second;
}

class ProgramWriter {
 public:
  ProgramWriter(Writer& writer, DType compute) : add_(writer), compute_(compute) {}

  Value write(ScalarOp op, const std::vector<Value>& operands) {
    Shape shape;
    for (const Value& operand : operands)
      shape = broadcast_shapes("export", shape, operand.type.shape);
    if (op == ScalarOp::where) {
      const Names inputs{add_.as(operands[0], DType::boolean), add_.as(operands[1], compute_),
                         add_.as(operands[2], compute_)};
      return {add_("Where", inputs), {compute_, shape}};
    }
    Names inputs;
    for (const Value& operand : operands) inputs.push_back(add_.as(operand, compute_));
    const bool is_clip =
        op == ScalarOp::clamp && operands[1].type.rank() + operands[2].type.rank() == 0;
    const bool compares = op >= ScalarOp::eq && op <= ScalarOp::le;
    return {is_clip ? add_("Clip", inputs) : arithmetic(op, inputs),
            {compares ? DType::boolean : compute_, shape}};
  }

 private:
  Name number(double value) { return add_.number(value, compute_); }

  Name remainder(const Name& a, const Name& b) {
    if (!is_floating(compute_)) return add_("Mod", {a, b});
    const Name rest = add_("Mod", {a, b}, {{"fmod", int64_t{1}}});
    const Name crosses = add_("Less", {add_("Mul", {rest, add_("Sign", {b})}), number(0)});
    return add_("Where", {crosses, add_("Add", {rest, b}), rest});
  }

  // Near 0 the sum would lose x's digits, and there the series is exact enough.
  Name log1p(const Name& x) {
    const Name tail = add_("Mul", {x, add_("Sub", {add_("Div", {x, number(3)}), number(0.5)})});
    const Name limit = number(compute_ == DType::float32 ? 1e-2 : 1e-4);
    return add_("Where",
                {add_("Less", {add_("Abs", {x}), limit}), add_("Add", {x, add_("Mul", {x, tail})}),
                 add_("Log", {add_("Add", {x, number(1)})})});
  }

  Name arithmetic(ScalarOp op, const Names& inputs) {
    const Name& a = inputs[0];
    const Name& b = inputs[inputs.size() > 1 ? 1 : 0];
    const bool is_real = is_floating(compute_);
    if (op == ScalarOp::relu && !is_real) return add_("Max", {a, number(0)});
    if (const char* name = counterpart_of(op)) return add_(name, inputs);
    switch (op) {
      case ScalarOp::ne:
        return add_("Not", {add_("Equal", inputs)});
      case ScalarOp::trunc:
        return add_("Mul", {add_("Floor", {add_("Abs", {a})}), add_("Sign", {a})});
      case ScalarOp::expm1:  // this form does not cancel
        return add_("Mul", {add_("Tanh", {add_("Mul", {a, number(0.5)})}),
                            add_("Add", {add_("Exp", {a}), number(1)})});
      case ScalarOp::log1p:
        return log1p(a);
      case ScalarOp::silu:
        return add_("Mul", {a, add_("Sigmoid", {a})});
      case ScalarOp::hardswish: {
        const Name line = add_("Add", {add_("Div", {a, number(6)}), number(0.5)});
        return add_("Mul", {a, add_("Clip", {line, number(0), number(1)})});
      }
      case ScalarOp::gelu: {
        const Name erf = add_("Erf", {add_("Div", {a, number(std::numbers::sqrt2)})});
        return add_("Mul", {add_("Mul", {a, add_("Add", {erf, number(1)})}), number(0.5)});
      }
      case ScalarOp::remainder:
        return remainder(a, b);
      case ScalarOp::fmod:
        return add_("Mod", inputs, {{"fmod", int64_t{1}}});
      case ScalarOp::floor_divide: {
        const Name quotient = add_("Div", {add_("Sub", {a, remainder(a, b)}), b});
        return is_real ? add_("Round", {quotient}) : quotient;
      }
      default:
        return add_("Min", {add_("Max", {a, b}), inputs[2]});
    }
  }

  Writer& add_;
  DType compute_;
};

}  // namespace

Name Writer::run_program(const Program& program, std::span<const Value> inputs, DType compute,
                         DType dtype) {
  ProgramWriter writer(*this, compute);
  std::vector<Value> values;
  for (const auto& [op, operands, constant] : program.instructions()) {
    if (op == ScalarOp::input) {
      values.push_back(inputs[operands[0]]);
    } else if (op == ScalarOp::constant) {
      values.push_back({"", {DType::float64, {}}, Tensor(constant)});
    } else {
      std::vector<Value> arguments;
      arguments.reserve(info(op).arity);
      for (int i = 0; i < info(op).arity; ++i) arguments.push_back(values[operands[i]]);
      values.push_back(writer.write(op, arguments));
    }
  }
  return as(values.back(), dtype);
}

}  // namespace upslope::onnx
