// Writes an elementwise program as ONNX nodes, one instruction at a time.
#include <numbers>

#include "core/dtype.h"
#include "frontends/onnx/export/writer.h"

namespace upslope::onnx {
namespace {

using Value = Writer::Value;

class ProgramWriter {
 public:
  ProgramWriter(Writer& writer, DType compute) : add_(writer), compute_(compute) {}

  Value write(ScalarOp op, const std::vector<Value>& operands) {
    Shape shape;
    for (const Value& operand : operands)
      shape = broadcast_shapes("export", shape, operand.type.shape);
    Names inputs;
    for (const Value& operand : operands) {
      const bool is_condition = op == ScalarOp::where && inputs.empty();
      inputs.push_back(add_.as(operand, is_condition ? DType::boolean : compute_));
    }
    const bool is_clip =
        op == ScalarOp::clamp && operands[1].type.rank() + operands[2].type.rank() == 0;
    const bool compares = op >= ScalarOp::eq && op <= ScalarOp::le;
    return {is_clip ? add_("Clip", inputs) : arithmetic(op, inputs),
            {compares ? DType::boolean : compute_, shape}};
  }

 private:
  Name number(double value) { return add_.number(value, compute_); }

  // The result has the sign of the divisor. On floats, ONNX's Mod offers only that of the dividend.
  Name remainder(const Name& a, const Name& b) {
    if (!is_floating(compute_)) return add_("Mod", {a, b});
    const Name rest = add_("Mod", {a, b}, {{"fmod", int64_t{1}}});
    const Name has_wrong_sign = add_("Less", {add_("Mul", {rest, add_("Sign", {b})}), number(0)});
    return add_("Where", {has_wrong_sign, add_("Add", {rest, b}), rest});
  }

  // Near 0, 1 + x would round away most of x, so x - x^2 / 2 + x^3 / 3 is used there.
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
    const bool is_float = is_floating(compute_);
    // No default case: the C++ compiler then warns of a new operation that is missing here.
    switch (op) {
      case ScalarOp::input:
      case ScalarOp::constant:
        break;
      case ScalarOp::neg:
        return add_("Neg", inputs);
      case ScalarOp::abs:
        return add_("Abs", inputs);
      case ScalarOp::sign:
        return add_("Sign", inputs);
      case ScalarOp::floor:
        return add_("Floor", inputs);
      case ScalarOp::ceil:
        return add_("Ceil", inputs);
      case ScalarOp::round:
        return add_("Round", inputs);
      case ScalarOp::sqrt:
        return add_("Sqrt", inputs);
      case ScalarOp::exp:
        return add_("Exp", inputs);
      case ScalarOp::log:
        return add_("Log", inputs);
      case ScalarOp::sin:
        return add_("Sin", inputs);
      case ScalarOp::cos:
        return add_("Cos", inputs);
      case ScalarOp::tanh:
        return add_("Tanh", inputs);
      case ScalarOp::sigmoid:
        return add_("Sigmoid", inputs);
      case ScalarOp::erf:
        return add_("Erf", inputs);
      case ScalarOp::atan:
        return add_("Atan", inputs);
      case ScalarOp::add:
        return add_("Add", inputs);
      case ScalarOp::sub:
        return add_("Sub", inputs);
      case ScalarOp::mul:
        return add_("Mul", inputs);
      case ScalarOp::div:
        return add_("Div", inputs);
      case ScalarOp::pow:
        return add_("Pow", inputs);
      case ScalarOp::minimum:
        return add_("Min", inputs);
      case ScalarOp::maximum:
        return add_("Max", inputs);
      case ScalarOp::eq:
        return add_("Equal", inputs);
      case ScalarOp::lt:
        return add_("Less", inputs);
      case ScalarOp::le:
        return add_("LessOrEqual", inputs);
      case ScalarOp::bitwise_and:
        return add_("BitwiseAnd", inputs);
      case ScalarOp::bitwise_or:
        return add_("BitwiseOr", inputs);
      case ScalarOp::bitwise_xor:
        return add_("BitwiseXor", inputs);
      case ScalarOp::where:
        return add_("Where", inputs);
      case ScalarOp::relu:
        return is_float ? add_("Relu", inputs) : add_("Max", {a, number(0)});
      case ScalarOp::ne:
        return add_("Not", {add_("Equal", inputs)});
      case ScalarOp::trunc:
        return add_("Mul", {add_("Floor", {add_("Abs", {a})}), add_("Sign", {a})});
      case ScalarOp::expm1:  // tanh(x / 2) * (exp(x) + 1), since exp(x) - 1 cancels near 0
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
        return is_float ? add_("Round", {quotient}) : quotient;
      }
      case ScalarOp::clamp:
        return add_("Min", {add_("Max", {a, b}), inputs[2]});
    }
    fail("{} cannot be written as ONNX; export to an .om file", info(op).name);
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
