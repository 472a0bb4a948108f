#include "kernels/cpu/fused/strip_machine.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/fused/strip_machine.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/fused/strip-inl.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
#if HWY_NATIVE_FMA
namespace {

// How wide the strips are that finish a row, for one row and for several.
constexpr int kPartialVectors = kHasMasks ? 4 : 1;
constexpr int kShortVectors = kWholeVectors / kStripRows;

// See paired_loops.cpp.
volatile float opaque_minus_zero = -0.0F;

// These two round to the nearest number of the 16-bit type, and are only run on float32.
template <typename V>
HWY_INLINE V as_float16(V x) {
  if constexpr (std::is_same_v<V, Floats>)
    return hn::PromoteTo(Tag<float>(), hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag<float>>(), x));
  return x;
}

template <typename V>
HWY_INLINE V as_bfloat16(V x) {
  if constexpr (std::is_same_v<V, Floats>) {
    const Vector<uint32_t> bits = hn::BitCast(Tag<uint32_t>(), x);
    const Vector<uint32_t> is_odd = hn::And(hn::ShiftRight<16>(bits), splat(1U));
    const Vector<uint32_t> raised = hn::Add(bits, hn::Add(is_odd, splat(0x7FFFU)));
    return nan_or(x, hn::BitCast(Tag<float>(), hn::And(raised, splat(0xFFFF0000U))));
  }
  return x;
}

// The commonest functions have a loop here, which spreads its prefetches over its time.
template <Floats (*Function)(Floats), typename Fetcher>
HWY_NOINLINE void map_strip(const float* from, float* to, const Fetcher& given,
                            unsigned prefetches) {
  Fetcher fetcher = given;
  unsigned credit = 0;
#pragma GCC unroll 1
  for (int64_t i = 0; i < kWholeVectors * kLanes<float>; i += kLanes<float>) {
    credit = credit % kWholeVectors + prefetches;
    fetcher.issue(credit / kWholeVectors);
    store(Function(load(from + i)), to + i);
  }
}

// Null for the other functions.
template <typename Fetcher>
HWY_INLINE auto strip_function(ScalarOp op) -> decltype(&map_strip<exp, Fetcher>) {
  if (op == ScalarOp::exp) return &map_strip<exp, Fetcher>;
  if (op == ScalarOp::sigmoid) return &map_strip<sigmoid, Fetcher>;
  if (op == ScalarOp::tanh) return &map_strip<tanh, Fetcher>;
  if (op == ScalarOp::log) return &map_strip<log, Fetcher>;
  if (op == ScalarOp::log1p) return &map_strip<log1p, Fetcher>;
  if (op == ScalarOp::erf) return &map_strip<erf, Fetcher>;
  if (op == ScalarOp::gelu) return &map_strip<gelu, Fetcher>;
  return op == ScalarOp::silu ? &map_strip<silu, Fetcher> : nullptr;
}

// Runs instructions on one strip.
template <typename T, int Rows, int Vectors, bool IsPartial>
class Machine : Strip<T, Rows, Vectors, IsPartial> {
  using Base = Strip<T, Rows, Vectors, IsPartial>;
  using Base::address, Base::each, Base::get, Base::padded, Base::put, Base::with;
  using Address = typename Base::Address;
  using Fetcher = Prefetcher<T, Rows, Vectors>;
  using V = Vector<T>;

 public:
  HWY_INLINE Machine(const StripProgram& program, std::byte* const* places, int64_t start,
                     int64_t end)
      : Base(program, places, start, end),
        prefetcher_{program.prefetches.data(), places, program.row_bytes.data(),
                    start * sizeof(T)} {
    each([&](int j) UPSLOPE_LAMBDA { values_[j] = splat<T>(0); });
  }

  HWY_INLINE void run(const StripInstruction& instruction) {
    const StripOperand& a = instruction.operands[0];
    const StripOperand& b = instruction.operands[1];
    const V zero = splat<T>(0);
    if (instruction.op != StripOp::call) prefetcher_.issue(instruction.prefetches);
    const auto flag = [](auto holds)
                          UPSLOPE_LAMBDA { return hn::IfThenElseZero(holds, splat<T>(1)); };
#define UPSLOPE_UNARY(name, formula)        \
  case StripOp::name:                       \
    return each([&](int j) UPSLOPE_LAMBDA { \
      const V x = values_[j];               \
      values_[j] = formula;                 \
    })
#define UPSLOPE_BINARY(name, formula)                  \
  case StripOp::name:                                  \
    return each_of(a, [&](int j, V y) UPSLOPE_LAMBDA { \
      [[maybe_unused]] const V x = values_[j];         \
      values_[j] = formula;                            \
    })
    switch (instruction.op) {
      UPSLOPE_UNARY(neg, hn::Neg(x));
      UPSLOPE_UNARY(abs, hn::Abs(x));
      UPSLOPE_UNARY(relu, at_least(x, zero));
      UPSLOPE_UNARY(sqrt, hn::Sqrt(x));
      UPSLOPE_UNARY(square, hn::Mul(x, x));
      UPSLOPE_UNARY(round_to_float16, as_float16(x));
      UPSLOPE_UNARY(round_to_bfloat16, as_bfloat16(x));
      UPSLOPE_BINARY(load, y);
      UPSLOPE_BINARY(add, hn::Add(x, y));
      UPSLOPE_BINARY(sub, hn::Sub(x, y));
      UPSLOPE_BINARY(reversed_sub, hn::Sub(y, x));
      UPSLOPE_BINARY(mul, hn::Mul(x, y));

      UPSLOPE_BINARY(reversed_div, hn::Div(y, x));
      UPSLOPE_BINARY(minimum, minimum(x, y));
      UPSLOPE_BINARY(maximum, maximum(x, y));
      UPSLOPE_BINARY(eq, flag(hn::Eq(x, y)));
      UPSLOPE_BINARY(ne, hn::IfThenZeroElse(hn::Eq(x, y), splat<T>(1)));
      UPSLOPE_BINARY(lt, flag(hn::Lt(x, y)));
      UPSLOPE_BINARY(reversed_lt, flag(hn::Lt(y, x)));
      UPSLOPE_BINARY(le, flag(hn::Le(x, y)));
      UPSLOPE_BINARY(reversed_le, flag(hn::Le(y, x)));
      case StripOp::div:
        return divide(a);
      case StripOp::store:
        return each([&, to = address(a)](int j) UPSLOPE_LAMBDA { put(values_[j], to, j); });
      case StripOp::add_product:
        return add_product</*Subtracts=*/false>(address(a), b);
      case StripOp::sub_product:
        return add_product</*Subtracts=*/true>(address(a), b);
      case StripOp::select:
        return select(a, b);
      case StripOp::call:
        return call(instruction);
      case StripOp::add_to:
        return add_to(address(a));
      case StripOp::sum_to:
        return sum_to(address(a));
    }
    __builtin_unreachable();
#undef UPSLOPE_UNARY
#undef UPSLOPE_BINARY
  }

 private:
  template <typename Visit>
  HWY_INLINE void each_of(const StripOperand& operand, const Visit& visit) const {
    with(operand, [&](const auto& read)
                      UPSLOPE_LAMBDA { each([&](int j) UPSLOPE_LAMBDA { visit(j, read(j)); }); });
  }

  template <bool Subtracts>
  HWY_INLINE void add_product(const Address& first, const StripOperand& second) {
    const V minus_zero = splat<T>(opaque_minus_zero);
    each_of(second, [&](int j, V y) UPSLOPE_LAMBDA {
      const V product = hn::MulAdd(get(first, j), y, minus_zero);
      values_[j] = Subtracts ? hn::Sub(values_[j], product) : hn::Add(values_[j], product);
    });
  }

  // A division takes several times as long as two multiply-adds with the two halves of 1 / y. Their
  // result is the same but for about one quotient in a million, which lies next to a tie. The
  // halves have one sign, so that infinities and zeros stay as they are.
  HWY_INLINE void divide(const StripOperand& divisor) {
    if constexpr (std::is_same_v<T, float> && Rows == 1 && !IsPartial) {
      const float y = *address(divisor).row(0);
      if (divisor.is_broadcast && std::abs(y) > 0x1p-64F && std::abs(y) < 0x1p64F) {
        constexpr uint64_t kLowBits = (uint64_t{1} << 29) - 1;
        const double inverse = 1.0 / y;
        const auto first =
            std::bit_cast<double>((std::bit_cast<uint64_t>(inverse) - 1) & ~kLowBits);
        const V high = splat(static_cast<float>(first));
        const V low = splat(static_cast<float>(inverse - first));
        return each([&](int j) UPSLOPE_LAMBDA {
          values_[j] = hn::MulAdd(values_[j], high, hn::Mul(values_[j], low));
        });
      }
    }
    each_of(divisor, [&](int j, V y) UPSLOPE_LAMBDA { values_[j] = hn::Div(values_[j], y); });
  }

  HWY_INLINE void select(const StripOperand& yes, const StripOperand& no) {
    with(yes, [&](const auto& read) UPSLOPE_LAMBDA {
      each_of(no, [&](int j, V y) UPSLOPE_LAMBDA {
        values_[j] = hn::IfThenElse(hn::Eq(values_[j], splat<T>(0)), y, read(j));
      });
    });
  }

  // A partial strip's results pass through a buffer that has no gaps.
  HWY_INLINE void call(const StripInstruction& instruction) {
    HWY_ALIGN T buffer[IsPartial ? Rows * Base::kLength : 1];
    const Address result = address(instruction.result);
    const Address to =
        IsPartial ? Address{reinterpret_cast<std::byte*>(buffer), Base::kRowBytes} : result;
    if (!call_own_loop(instruction, to)) call_scalar_loop(instruction, to);
    each([&](int j) UPSLOPE_LAMBDA {
      values_[j] = Rows == 1 ? get(to, j) : load(to.vector(j));
      if constexpr (IsPartial) put(values_[j], result, j);
    });
  }

  HWY_INLINE bool call_own_loop(const StripInstruction& instruction, const Address& to) {
    if constexpr (std::is_same_v<T, float> && Rows * Vectors == kWholeVectors) {
      const auto loop = strip_function<Fetcher>(instruction.function);
      if (loop == nullptr || instruction.operands[0].is_broadcast) return false;
      const Address from = address(instruction.operands[0]);
      if constexpr (IsPartial)
        each([&](int j)
                 UPSLOPE_LAMBDA { store(padded(get(from, j), splat<T>(1), j), to.vector(j)); });
      loop((IsPartial ? to : from).row(0), to.row(0), Fetcher(prefetcher_), instruction.prefetches);
      prefetcher_.next += instruction.prefetches;
      return true;
    }
    return false;
  }

  HWY_INLINE void call_scalar_loop(const StripInstruction& instruction, const Address& to) {
    prefetcher_.issue(instruction.prefetches);
    LoopOperand operands[3];
    for (int i = 0; i < info(instruction.function).arity; ++i) {
      const Address from = address(instruction.operands[i]);
      operands[i] = {from.data, from.row_bytes, instruction.operands[i].is_broadcast};
    }
    instruction.loop(operands, {to.data, to.row_bytes, Rows, Base::count()}, nullptr);
  }

  // Rows that go to one place are first added together.
  HWY_INLINE void add_to(const Address& to) const {
    if (Rows == 1 || to.row_bytes != 0)
      return each([&](int j) UPSLOPE_LAMBDA { put(hn::Add(get(to, j), values_[j]), to, j); });
    V sums[Vectors];
    each([&](int j) UPSLOPE_LAMBDA {
      V& sum = sums[j % Vectors];
      sum = j < Vectors ? values_[j] : hn::Add(sum, values_[j]);
      if (j / Vectors == Rows - 1) put(hn::Add(get(to, j), sum), to, j);
    });
  }

  HWY_INLINE void sum_to(const Address& totals) const {
    constexpr int kChains = Vectors >= 4 ? 4 : 1;
    V sums[kChains];
    each([&](int j) UPSLOPE_LAMBDA {
      const V term = padded(values_[j], splat<T>(0), j);
      sums[j % kChains] = j % Vectors < kChains ? term : hn::Add(sums[j % kChains], term);
      if ((j + 1) % Vectors != 0) return;
      if constexpr (kChains == 4)
        sums[0] = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
      T* const total = totals.row(0) + j / Vectors * kLanes<T>;
      store(hn::Add(load(total), sums[0]), total);
    });
  }

  Fetcher prefetcher_;
  V values_[Rows * Vectors];
};

template <typename T, int Rows, int Vectors, bool IsPartial>
HWY_INLINE void run_strips(const StripProgram& program, std::byte* const* places, int64_t start,
                           int64_t end) {
  const std::span instructions(program.instructions);
  for (; start < end; start += Vectors * kLanes<T>) {
    Machine<T, Rows, Vectors, IsPartial> machine(program, places, start, end);
    for (const StripInstruction& instruction : instructions) machine.run(instruction);
  }
}

void move_down(const StripProgram& program, std::byte** places, int64_t rows) {
  for (size_t place = 0; place < program.row_bytes.size(); ++place)
    places[place] += rows * program.row_bytes[place];
}

// The columns up to `whole`, which fill whole strips, and then those up to `end`; or of several
// rows, just the latter.
template <typename T, int Rows>
HWY_INLINE void run_rows(const StripProgram& program, std::byte* const* places, int64_t whole,
                         int64_t end) {
  const auto lanes_of = [&](const StripProgram::Sum& sum, int row) {
    return reinterpret_cast<T*>(places[sum.vector]) + row * kLanes<T>;
  };
  for (const StripProgram::Sum& sum : program.sums) {
    for (int row = 0; row < Rows; ++row) store(splat<T>(0), lanes_of(sum, row));
  }
  if constexpr (Rows == 1) run_strips<T, 1, kWholeVectors, false>(program, places, 0, whole);
  run_strips<T, Rows, Rows == 1 ? kPartialVectors : kShortVectors, true>(program, places, whole,
                                                                         end);
  for (const StripProgram::Sum& sum : program.sums) {
    for (int row = 0; row < Rows; ++row) {
      *reinterpret_cast<T*>(places[sum.total] + row * program.row_bytes[sum.total]) +=
          hn::GetLane(hn::SumOfLanes(Tag<T>(), load(lanes_of(sum, row))));
    }
  }
}

// In float32, what is left of the rows after their whole strips is taken several rows at a time.
template <typename T>
void run_program(const StripProgram& program, std::byte** places, int64_t rows, int64_t columns) {
  const int64_t whole = columns - columns % (kWholeVectors * kLanes<T>);
  while (rows > 0) {
    bool is_batch = false;
    if constexpr (std::is_same_v<T, float>) {
      is_batch = rows >= kStripRows && whole < columns && columns >= kLanes<T>;
      if (is_batch) run_rows<T, kStripRows>(program, places, whole, columns);
    }
    const int64_t count = is_batch ? kStripRows : 1;
    const int64_t step = is_batch && whole == 0 ? kStripRows : 1;
    for (int64_t row = 0; row < count; row += step) {
      if (step == 1) run_rows<T, 1>(program, places, whole, is_batch ? whole : columns);
      move_down(program, places, step);
    }
    rows -= count;
  }
}

}  // namespace

StripMachine find_strip_machine(DType compute) {
  return compute == DType::float32 ? &run_program<float> : &run_program<double>;
}
#else
StripMachine find_strip_machine(DType) { return nullptr; }
#endif

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_strip_machine);

StripMachine strip_machine(DType compute) {
  return HWY_DYNAMIC_DISPATCH(find_strip_machine)(compute);
}

}  // namespace upslope::cpu
#endif
