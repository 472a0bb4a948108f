#include "kernels/cpu/elementwise/narrowing.h"

#include <algorithm>

#include "core/integer_range.h"
#include "kernels/cpu/elementwise/scalar_loops.h"

namespace upslope::cpu {
namespace {

// Bounds on a value. If they lie outside the narrow type's, it has only the value's low bits.
struct Range {
  double low;
  double high;

  bool is_within(const Range& other) const { return low >= other.low && high <= other.high; }
};

constexpr Range kTruths{0, 1};
constexpr Range kUnbounded{-0x1p63, 0x1p63};

Range hull(std::initializer_list<double> values) { return {std::min(values), std::max(values)}; }

Range range_of_type(DType dtype) {
  const auto [low, high] = range_of(dtype);
  return {low, high};
}

// None if the operation cannot run in the type whose range is `narrow`.
std::optional<Range> range_after(ScalarOp op, const Range& a, const Range& b, const Range& c,
                                 const Range& narrow) {
  const bool operands_fit = a.is_within(narrow) && b.is_within(narrow) && c.is_within(narrow);
  const auto if_fit = [&](Range range) {
    return operands_fit ? std::optional(range) : std::nullopt;
  };
  const auto or_wrapped = [&](Range range) { return operands_fit ? range : kUnbounded; };
  const Range all = hull({a.low, a.high, b.low, b.high, c.low, c.high});
  switch (op) {
    case ScalarOp::neg:
      return or_wrapped({-a.high, -a.low});
    case ScalarOp::add:
      return or_wrapped({a.low + b.low, a.high + b.high});
    case ScalarOp::sub:
      return or_wrapped({a.low - b.high, a.high - b.low});
    case ScalarOp::mul:
      return or_wrapped(hull({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high}));
    case ScalarOp::bitwise_and:
    case ScalarOp::bitwise_or:
    case ScalarOp::bitwise_xor:
      return or_wrapped(all.is_within(kTruths) ? kTruths : narrow);
    case ScalarOp::where:
      return a.is_within(narrow) ? std::optional(hull({b.low, b.high, c.low, c.high}))
                                 : std::nullopt;
    case ScalarOp::abs:
      return if_fit({0, std::max(-a.low, a.high)});
    case ScalarOp::sign:
      return if_fit({a.low < 0 ? -1.0 : 0.0, 1});
    case ScalarOp::relu:
      return if_fit({0, std::max(a.high, 0.0)});
    case ScalarOp::minimum:
    case ScalarOp::maximum:
    case ScalarOp::clamp:
      return if_fit(all);
    case ScalarOp::eq:
    case ScalarOp::ne:
    case ScalarOp::lt:
    case ScalarOp::le:
      return if_fit(kTruths);
    case ScalarOp::div:
    case ScalarOp::floor_divide:
    case ScalarOp::remainder:
    case ScalarOp::fmod:
      return if_fit(all.low >= 0 ? Range{0, all.high} : kUnbounded);
    default:
      return std::nullopt;
  }
}

std::optional<Range> range_of_result(const Program& program, std::span<const Range> inputs,
                                     const Range& narrow) {
  Range ranges[Program::kMaxInstructions];
  size_t count = 0;
  for (const auto& [op, operands, constant] : program.instructions()) {
    std::optional<Range> range;
    if (op == ScalarOp::input) {
      range = inputs[operands[0]];
    } else if (op == ScalarOp::constant) {
      if (std::isfinite(constant) && constant == std::trunc(constant))
        range = Range{constant, constant};
    } else {
      const int last = info(op).arity - 1;  // which stands in for the operands that it lacks
      range = range_after(op, ranges[operands[0]], ranges[operands[std::min(1, last)]],
                          ranges[operands[last]], narrow);
    }
    if (!range) return std::nullopt;
    ranges[count++] = *range;
  }
  return ranges[count - 1];
}

bool has_loops(const Program& program, DType narrow) {
  const ScalarLoops* const loops = scalar_loops(narrow);
  return loops != nullptr &&
         std::ranges::all_of(program.instructions(), [&](const Instruction& each) {
           return info(each.op).arity == 0 || loops->plain[static_cast<size_t>(each.op)] != nullptr;
         });
}

}  // namespace

bool may_be_narrowed(const Program& program, DType compute, const DTypes& dtypes) {
  if (program.is_identity()) return false;
  if (compute == DType::int64)
    return std::none_of(dtypes.begin(), dtypes.end() - 1, is_floating) &&
           std::ranges::any_of(dtypes, [](DType dtype) { return item_size(dtype) < 8; });
  const auto is_input = [](const Instruction& each) { return each.op == ScalarOp::input; };
  const std::vector<Instruction>& code = program.instructions();
  const DType dtype = dtypes.back();
  return compute == DType::float32 && is_floating(dtype) && item_size(dtype) == 2 &&
         std::ranges::count(dtypes, dtype) == std::ssize(dtypes) &&
         std::all_of(code.begin(), code.end() - 1, is_input) && has_loops(program, dtype);
}

std::optional<Evaluator> narrow_evaluator(const Program& program, const DTypes& inputs,
                                          std::span<const std::optional<double>> scalars,
                                          DType output) {
  if (is_floating(inputs[0])) return Evaluator(program, output, inputs, output);
  SmallVector<Range, 8> ranges;
  for (int i = 0; i < program.input_count(); ++i) {
    // A uint64 may become negative as it is loaded.
    const bool is_known = scalars[i] && inputs[i] != DType::uint64;
    ranges.push_back(is_known ? Range{*scalars[i], *scalars[i]} : range_of_type(inputs[i]));
  }
  // The loops on bools take any byte, which spares a pass over each input.
  if (output == DType::boolean && has_loops(program, output) &&
      range_of_result(program, ranges, kTruths).value_or(kUnbounded).is_within(kTruths)) {
    return Evaluator(program, output, inputs, output);
  }
  for (const DType narrow : {DType::uint8, DType::int8, DType::int16, DType::int32}) {
    if (!has_loops(program, narrow) || tile_copy(narrow, output) == nullptr) continue;
    const Range limits = range_of_type(narrow);
    const std::optional<Range> result = range_of_result(program, ranges, limits);
    const bool keeps_only_low_bits = is_integer(output) && item_size(output) <= item_size(narrow);
    if (!result || !(keeps_only_low_bits || result->is_within(limits))) continue;
    // Zeros and ones are bools as they are.
    const bool stores_bytes = output == DType::boolean && result->is_within(kTruths);
    return Evaluator(program, narrow, inputs,
                     !stores_bytes ? output : (narrow == DType::int8 ? narrow : DType::uint8));
  }
  return std::nullopt;
}

}  // namespace upslope::cpu
