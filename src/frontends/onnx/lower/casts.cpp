#include "frontends/onnx/lower/casts.h"

#include <cmath>
#include <limits>

#include "frontends/onnx/lower/shared.h"
#include "ops/movement/movement.h"

namespace upslope::onnx {
namespace {

constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

// The largest power of 2 that is at most `size`, among the `count` from `lowest` up, or else
// `lowest`. This is a binary search, since a logarithm is not exact.
Expr power_below(const Expr& size, double lowest, int count) {
  Expr power = lowest;
  for (int shift = count / 2; shift > 0; shift /= 2) {
    const Expr higher = power * std::ldexp(1, shift);
    power = scalar::where(scalar::le(higher, size), higher, power);
  }
  return power;
}

Expr nearest_float(const Expr& x, const NarrowType& type, bool saturates) {
  using enum NarrowType::Specials;
  const int exponents = 1 << (type.bits - 1 - type.mantissa_bits);
  const Expr step = power_below(scalar::abs(x), std::ldexp(1, 1 - type.exponent_bias), exponents) *
                    std::ldexp(1, -type.mantissa_bits);
  Expr y = scalar::round(x / step) * step;
  if (type.specials == nan_for_negative_zero) y = scalar::where(scalar::eq(y, 0), 0, y);
  if (type.specials == none) y = scalar::where(scalar::eq(y, y), y, 0);
  double overflow = type.highest;
  if (!saturates && type.specials != none) {
    overflow =
        type.specials == nan_and_infinity ? std::numeric_limits<double>::infinity() : kNotANumber;
  }
  return scalar::where(scalar::lt(type.highest, scalar::abs(y)), scalar::sign(y) * overflow, y);
}

// ONNX leaves a negative x open. Its reference implementation drops the sign.
Expr rounded_to_power(const Expr& x, const NarrowType& type, bool saturates,
                      const std::string& mode) {
  const Expr size = scalar::abs(x);
  const Expr below = power_below(size, type.lowest, 1 << type.bits);
  Expr y = below;
  if (mode == "up") y = scalar::where(scalar::lt(below, size), below * 2, below);
  if (mode == "nearest") y = scalar::where(scalar::le(below * 1.5, size), below * 2, below);
  const Expr is_valid =
      saturates ? scalar::eq(x, x) : scalar::le(type.lowest, size) * scalar::le(size, type.highest);
  return scalar::where(is_valid, scalar::minimum(y, type.highest), kNotANumber);
}

// A float is rounded, unlike in a cast to a wider integer. Then the high bits are dropped.
Tensor wrap_to_narrow_integer(const Tensor& x, const NarrowType& type) {
  const auto lowest = static_cast<int64_t>(type.lowest);
  const Tensor whole = cast(is_floating(x.dtype()) ? round(x) : x, DType::int64);
  return cast(bitwise_and(whole - lowest, (1 << type.bits) - 1) + lowest, type.carrier);
}

Outputs cast_to(const Node& node, int64_t element_type) {
  node.ignore({"saturate", "round_mode"});  // only for the float8 types
  const Operand& x = node.operand(0);
  if (const NarrowType* type = find_narrow_type(element_type)) {
    return {{.tensor = is_floating(type->carrier) ? round_to_narrow_float(node, x.data(), *type)
                                                  : wrap_to_narrow_integer(x.data(), *type),
             .narrow_type = type->code}};
  }
  const DType dtype = dtype_from(element_type);
  if (x.holds_sizes && (dtype == DType::int64 || dtype == DType::int32)) {
    return {{x.tensor, true, dtype}};
  }
  if (item_size(dtype) < 4) return {{cast(x.data(), dtype)}};  // which may change a size
  return {{.tensor = cast(x.data(), dtype), .hints = x.hints}};
}

Outputs lower_cast(const Node& node) {
  if (node.opset() >= 6) return cast_to(node, node.integer("to"));
  const std::string name = node.text("to", "");
  proto::TensorProto::DataType type{};
  if (!proto::TensorProto::DataType_Parse(name, &type)) fail("'{}' is not an element type", name);
  return cast_to(node, type);
}

Tensor lower_bit_cast(const Node& node) {
  if (node.operand(0).narrow_type != 0 || narrow_type_of(node.integer("to")) != 0)
    fail("reinterpreting the bits of a float8, 4-bit or 2-bit type is not supported");
  return bitcast(node.input(0), dtype_from(node.integer("to")));
}

}  // namespace

Tensor round_to_narrow_float(const Node& node, const Tensor& x, const NarrowType& type) {
  const bool saturates = node.flag("saturate", true);
  const Expr input = Expr::input(0);
  const bool is_power = holds_only_powers_of_two(type);
  const Expr formula = is_power
                           ? rounded_to_power(input, type, saturates,
                                              node.choice("round_mode", {"up", "down", "nearest"}))
                           : nearest_float(input, type, saturates);
  // The search for a power goes beyond float32's range, and a float64 must be rounded only once.
  const DType compute = is_power || x.dtype() == DType::float64 ? DType::float64 : DType::float32;
  return elementwise(make_program("narrow", 1, formula), Tensors{x}, compute, type.carrier);
}

int32_t declared_type(const Operand& x) {
  if (x.narrow_type != 0) return x.narrow_type;
  return element_type_of(x.holds_sizes ? x.declared : x.tensor.dtype());
}

void pass_on_narrow_types(Lowerings& table) {
  const auto pass_on = [&](const char* name, size_t input) {
    table[name] = [lower = table.at(name), input](const Node& node) {
      Outputs outputs = lower(node);
      for (Operand& output : outputs) output.narrow_type = node.operand(input).narrow_type;
      return outputs;
    };
  };
  for (const char* name :
       {"CenterCropPad", "Compress",        "Concat",          "DepthToSpace",  "Expand",
        "Flatten",       "Gather",          "GatherElements",  "GatherND",      "Pad",
        "Reshape",       "ReverseSequence", "ScatterElements", "ScatterND",     "Slice",
        "SpaceToDepth",  "Split",           "Squeeze",         "TensorScatter", "Tile",
        "Transpose",     "Trilu",           "Unsqueeze"}) {
    pass_on(name, 0);
  }
  pass_on("Where", 1);
}

void add_cast_lowerings(Lowerings& table) {
  table["BitCast"] = one_output(lower_bit_cast);
  table["Cast"] = lower_cast;
  table["CastLike"] = [](const Node& node) {
    return cast_to(node, declared_type(node.operand(1)));
  };
}

}  // namespace upslope::onnx
