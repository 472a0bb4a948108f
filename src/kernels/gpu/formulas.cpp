#include "kernels/gpu/formulas.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/gpu/device.h"

namespace upslope::gpu {
namespace {

using enum ScalarOp;

bool divides(ScalarOp op) {
  return op == div || op == floor_divide || op == remainder || op == fmod;
}

// In a formula, the operands are a, b and c, and the result is r. This one gives those that suit
// floats and integers alike, and else an empty string.
std::string_view common_formula(ScalarOp op) {
  switch (op) {
    case sign:
      return "r = a > 0 ? 1 : a < 0 ? -1 : a;";
    case relu:
      return "r = a < 0 ? 0 : a;";
    case minimum:
      return "r = b < a || b != b ? b : a;";
    case maximum:
      return "r = a < b || b != b ? b : a;";
    case eq:
      return "r = a == b;";
    case ne:
      return "r = a != b;";
    case lt:
      return "r = a < b;";
    case le:
      return "r = a <= b;";
    case where:
      return "r = a != 0 ? b : c;";
    case clamp:
      return "r = a < b || b != b ? b : a; r = c < r || c != c ? c : r;";
    default:
      return "";
  }
}

std::string float_formula(ScalarOp op) {
  switch (op) {
    case neg:
      return "r = -a;";
    case abs:
      return "r = fabs(a);";
    case round:
      return "r = rint(a);";
    case sigmoid:
      return "r = exp(-fabs(a)); r = (a < 0 ? r : 1) / (1 + r);";
    case silu:
      return "r = exp(-fabs(a)); r = a * (a < 0 ? r : 1) / (1 + r);";
    case hardswish:
      return "r = a * (a < -3 ? 0 : a > 3 ? 1 : (a + 3) / 6);";
    case gelu:
      return "r = 2; r = a * (1 + erf(a / sqrt(r))) / 2;";
    case add:
      return "r = a + b;";
    case sub:
      return "r = a - b;";
    case mul:
      return "r = a * b;";
    case div:
      return "r = a / b;";
    case remainder:
      return "r = fmod(a, b); r = r == 0 ? copysign(r, b) : (r < 0) != (b < 0) ? r + b : r;";
    case floor_divide:
      return "r = fmod(a, b); r = r != r ? a / b : rint((a - r) / b) - (r != 0 && (r < 0) != (b < "
             "0));";
    default:
      return fmt::format("r = {}({});", info(op).name, info(op).arity == 1 ? "a" : "a, b");
  }
}

// The arithmetic is unsigned, so that overflow wraps and is not undefined.
std::string integer_formula(ScalarOp op) {
  const auto division = [](std::string_view by_minus_one, std::string_view usual) {
    return fmt::format(
        "if (b == 0) {{ REPORT({}); r = 0; }} else r = b < 0 && b + 1 == 0 ? {} : {};",
        static_cast<int>(Fault::division), by_minus_one, usual);
  };
  switch (op) {
    case neg:
      return "r = 0 - (u64)a;";
    case abs:
      return "r = a < 0 ? 0 - (u64)a : (u64)a;";
    case add:
      return "r = (u64)a + (u64)b;";
    case sub:
      return "r = (u64)a - (u64)b;";
    case mul:
      return "r = (u64)a * (u64)b;";
    case div:
      return division("0 - (u64)a", "a / b");
    case floor_divide:
      return division("0 - (u64)a", "a / b - (a % b != 0 && (a < 0) != (b < 0))");
    case fmod:
      return division("0", "a % b");
    case remainder:
      return division("0", "a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0)");
    case pow:
      return "u64 power = b < 0 && a != 1 && a + 1 != 0 ? 0 : 1; "
             "for (u64 bits = b, factor = a; bits != 0; bits >>= 1, factor *= factor) "
             "if (bits & 1) power *= factor; r = power;";
    case bitwise_and:
      return "r = a & b;";
    case bitwise_or:
      return "r = a | b;";
    default:
      return "r = a ^ b;";
  }
}

}  // namespace

std::string_view type_name(DType dtype) {
  constexpr auto kNames = table_by_dtype<std::string_view>(
      "u8", "u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "u16", "u16", "f32", "f64");
  return kNames[static_cast<size_t>(dtype)];
}

std::string converted(const std::string& value, DType from, DType to) {
  if (from == to) return value;
  if (from == DType::boolean)
    return converted(fmt::format("(u8)({} != 0)", value), DType::uint8, to);
  if (from == DType::float16 || from == DType::bfloat16) {
    return converted(fmt::format("f32_of_{}({})", from == DType::float16 ? "f16" : "bf16", value),
                     DType::float32, to);
  }
  if (to == DType::boolean) return fmt::format("(u8)({} != 0)", value);
  if (to == DType::float16 || to == DType::bfloat16) {
    return fmt::format("{}_of_f32((f32){})", to == DType::float16 ? "f16" : "bf16", value);
  }
  if (is_floating(from) && !is_floating(to)) {
    return fmt::format("({}){}_of_float({})", type_name(to), to == DType::uint64 ? "u64" : "i64",
                       value);
  }
  return fmt::format("({}){}", type_name(to), value);
}

std::string literal(double number, DType compute) {
  if (compute == DType::float32)
    return fmt::format("f32_of_bits({:#x}u)", std::bit_cast<uint32_t>(static_cast<float>(number)));
  if (compute == DType::float64)
    return fmt::format("f64_of_bits((i64){:#x}ul)", std::bit_cast<uint64_t>(number));
  uint64_t bits = 0;
  if (std::abs(number) < 0x1p63) {
    bits = static_cast<int64_t>(number);
  } else if (number > 0) {
    bits = compute == DType::int64 ? INT64_MAX
           : number < 0x1p64       ? static_cast<uint64_t>(number)
                                   : UINT64_MAX;
  } else if (number < 0) {
    bits = uint64_t{1} << 63;
  }
  return fmt::format("({}){:#x}ul", type_name(compute), bits);
}

std::string statements_of(const Program& program, DType compute,
                          std::span<const std::string> inputs, std::string_view result) {
  const std::string_view type = type_name(compute);
  std::string text = fmt::format("{} {}; {{ ", type, result);
  size_t index = 0;
  for (const auto& [op, operands, number] : program.instructions()) {
    if (info(op).arity == 0) {
      text += fmt::format("const {} t{} = {}; ", type, index++,
                          op == input ? inputs[operands[0]] : literal(number, compute));
      continue;
    }
    text += fmt::format("{0} t{1}; {{ {0} r", type, index);
    for (int i = 0; i < info(op).arity; ++i)
      text += fmt::format(", {} = t{}", "abc"[i], operands[i]);
    std::string formula(common_formula(op));
    if (formula.empty()) formula = is_floating(compute) ? float_formula(op) : integer_formula(op);
    text += fmt::format("; {} t{} = r; }} ", formula, index++);
  }
  return text + fmt::format("{} = t{}; }}", result, index - 1);
}

bool can_fault(const Program& program, DType compute) {
  return !is_floating(compute) &&
         std::ranges::any_of(program.instructions(), divides, &Instruction::op);
}

}  // namespace upslope::gpu
