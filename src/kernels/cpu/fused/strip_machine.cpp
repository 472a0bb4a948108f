#include "kernels/cpu/fused/strip_machine.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/fused/strip_machine.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/elementwise/map-inl.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
#if HWY_NATIVE_FMA
namespace {

// AVX-512 has twice the registers, and masks that make a partial strip as fast as a whole one.
constexpr bool kHasMasks = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;
constexpr int kWholeVectors = kHasMasks ? 16 : 8;
constexpr int kPartialVectors = kHasMasks ? 4 : 1;
// Short rows are taken several at a time, with this many vectors of each.
constexpr int kShortVectors = 2;

// See paired_loops.cpp.
volatile float opaque_minus_zero = -0.0F;

#define UPSLOPE_LAMBDA HWY_ATTR UPSLOPE_ALWAYS_INLINE

// Goes through a program's prefetches for one strip.
template <typename T, int Rows, int Vectors>
struct Prefetcher {
  static constexpr int kQuarter = Rows * Vectors / 4;  // in vectors

  const StripPrefetch* next;
  std::byte* const* places;
  const int64_t* row_bytes;
  uint64_t offset;

  HWY_INLINE void issue(int count) {
    for (; count > 0; --count, ++next) {
      const int64_t row_step = Rows == 1 ? 0 : row_bytes[next->place];
      const int64_t quarter = next->quarter * kQuarter;
      const std::byte* const start =
          places[next->place] + quarter / Vectors * row_step +
          ((offset + (Rows == 1 ? quarter : 0) * sizeof(Vector<T>)) >> next->shift);
      UPSLOPE_UNROLL
      for (int j = 0; j < kQuarter; j += 64 / sizeof(Vector<T>))
        prefetch(start + j / Vectors * row_step + j % Vectors * sizeof(Vector<T>));
    }
  }
};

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

// `Vectors` vectors of each of `Rows` rows. A partial strip has just `count` elements.
template <typename T, int Rows, int Vectors, bool IsPartial>
class Strip {
 public:
  using V = Vector<T>;

  HWY_INLINE Strip(const StripProgram& program, std::byte* const* places, int64_t start,
                   int64_t count)
      : prefetcher_{program.prefetches.data(), places, program.row_bytes.data(), start * sizeof(T)},
        row_bytes_(program.row_bytes.data()),
        places_(places),
        offset_(start * sizeof(T)),
        count_(count) {
    if constexpr (IsPartial) {
      each([&](int j) UPSLOPE_LAMBDA {
        masks_[j] = hn::FirstN(Tag<T>(), std::clamp<int64_t>(count - j * kLanes<T>, 0, kLanes<T>));
      });
    }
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
        return each([&, to = address(a)](int j)
                        UPSLOPE_LAMBDA { put(hn::Add(get(to, j), values_[j]), to, j); });
      case StripOp::sum_to:
        return sum_to(address(a));
    }
    __builtin_unreachable();
#undef UPSLOPE_UNARY
#undef UPSLOPE_BINARY
  }

 private:
  struct Address {
    std::byte* data;
    int64_t row_bytes;

    HWY_INLINE T* row(int index) const { return reinterpret_cast<T*>(data + index * row_bytes); }
    HWY_INLINE T* vector(int j) const { return row(j / Vectors) + j % Vectors * kLanes<T>; }
  };

  // Constant indices keep the accumulator in registers.
  template <typename Visit>
  static HWY_INLINE void each(const Visit& visit) {
    [&]<int... J>(std::integer_sequence<int, J...>)
        UPSLOPE_LAMBDA { (visit(J), ...); }(std::make_integer_sequence<int, Rows * Vectors>());
  }

  // The rows of a temporary follow one another.
  HWY_INLINE Address address(const StripOperand& operand) const {
    const bool is_temporary = operand.shift == StripOperand::kStays && !operand.is_broadcast;
    return {places_[operand.place] + (offset_ >> operand.shift),
            Rows == 1 ? 0 : (is_temporary ? kRowBytes : row_bytes_[operand.place])};
  }

  HWY_INLINE V get(const Address& from, int j) const {
    if constexpr (IsPartial && kHasMasks)
      return hn::MaskedLoad(masks_[j], Tag<T>(), from.vector(j));
    return !IsPartial || count_ == kLanes<T> ? load(from.vector(j))
                                             : load_last(from.vector(j), count_);
  }

  HWY_INLINE void put(V value, const Address& address, int j) const {
    T* const to = address.vector(j);
    if constexpr (IsPartial && kHasMasks) return hn::BlendedStore(value, masks_[j], Tag<T>(), to);
    !IsPartial || count_ == kLanes<T> ? store(value, to) : store_last(value, to, count_);
  }

  // Calls use(read), where read(j) gives one of the operand's vectors.
  template <typename Use>
  HWY_INLINE void with(const StripOperand& operand, const Use& use) const {
    const Address from = address(operand);
    if (operand.is_broadcast)
      return use([&](int j) UPSLOPE_LAMBDA { return splat(*from.row(j / Vectors)); });
    use([&](int j) UPSLOPE_LAMBDA { return get(from, j); });
  }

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

  HWY_INLINE void call(const StripInstruction& instruction) {
    const Address result = address(instruction.result);
    if (!call_own_loop(instruction, result)) call_scalar_loop(instruction, result);
    each([&](int j) UPSLOPE_LAMBDA { values_[j] = get(result, j); });
  }

  HWY_INLINE bool call_own_loop(const StripInstruction& instruction, const Address& result) {
    if constexpr (std::is_same_v<T, float> && Rows == 1 && !IsPartial) {
      const auto loop = strip_function<decltype(prefetcher_)>(instruction.function);
      if (loop == nullptr || instruction.operands[0].is_broadcast) return false;
      loop(address(instruction.operands[0]).row(0), result.row(0),
           decltype(prefetcher_)(prefetcher_), instruction.prefetches);
      prefetcher_.next += instruction.prefetches;
      return true;
    }
    return false;
  }

  HWY_INLINE void call_scalar_loop(const StripInstruction& instruction, const Address& result) {
    prefetcher_.issue(instruction.prefetches);
    bool is_one_row = Rows == 1 || result.row_bytes == kRowBytes;
    LoopOperand operands[3];
    for (int i = 0; i < info(instruction.function).arity; ++i) {
      const bool is_broadcast = instruction.operands[i].is_broadcast;
      const Address from = address(instruction.operands[i]);
      operands[i] = {from.data, from.row_bytes, is_broadcast};
      is_one_row &= Rows == 1 || from.row_bytes == (is_broadcast ? 0 : kRowBytes);
    }
    instruction.loop(
        operands,
        {result.data, result.row_bytes, is_one_row ? 1 : Rows, is_one_row ? Rows * count_ : count_},
        nullptr);
  }

  HWY_INLINE void sum_to(const Address& totals) const {
    constexpr int kChains = Vectors >= 4 ? 4 : 1;
    V sums[kChains];
    each([&](int j) UPSLOPE_LAMBDA {
      V term = values_[j];
      if constexpr (IsPartial) term = hn::IfThenElseZero(masks_[j], term);
      sums[j % kChains] = j % Vectors < kChains ? term : hn::Add(sums[j % kChains], term);
      if ((j + 1) % Vectors != 0) return;
      if constexpr (kChains == 4)
        sums[0] = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
      T* const total = totals.row(0) + j / Vectors * kLanes<T>;
      store(hn::Add(load(total), sums[0]), total);
    });
  }

  static constexpr int64_t kRowBytes = Vectors * sizeof(V);

  Prefetcher<T, Rows, Vectors> prefetcher_;
  const int64_t* row_bytes_;
  std::byte* const* places_;
  uint64_t offset_;
  int64_t count_;
  hn::Mask<Tag<T>> masks_[IsPartial ? Vectors : 1];
  V values_[Rows * Vectors];
};

#undef UPSLOPE_LAMBDA

template <typename T, int Rows, int Vectors, bool IsPartial>
HWY_INLINE void run_strips(const StripProgram& program, std::byte* const* places, int64_t start,
                           int64_t end) {
  static_assert(sizeof(Vector<T>) * Rows * Vectors <= kStripBytes);
  constexpr int64_t kLength = Vectors * kLanes<T>;
  const std::span instructions(program.instructions);
  for (; start < end; start += kLength) {
    Strip<T, Rows, Vectors, IsPartial> strip(program, places, start,
                                             IsPartial ? std::min(kLength, end - start) : kLength);
    for (const StripInstruction& instruction : instructions) strip.run(instruction);
  }
}

// Runs `Rows` rows, and moves the places past them.
template <typename T, int Rows>
HWY_INLINE void run_rows(const StripProgram& program, std::byte** places, int64_t columns) {
  const auto lanes_of = [&](const StripProgram::Sum& sum, int row) {
    return reinterpret_cast<T*>(places[sum.vector]) + row * kLanes<T>;
  };
  for (const StripProgram::Sum& sum : program.sums) {
    for (int row = 0; row < Rows; ++row) store(splat<T>(0), lanes_of(sum, row));
  }
  if constexpr (Rows > 1) {
    run_strips<T, Rows, kShortVectors, false>(program, places, 0, columns);
  } else {
    const int64_t whole = columns - columns % (kWholeVectors * kLanes<T>);
    run_strips<T, 1, kWholeVectors, false>(program, places, 0, whole);
    run_strips<T, 1, kPartialVectors, true>(program, places, whole, columns);
  }
  for (const StripProgram::Sum& sum : program.sums) {
    for (int row = 0; row < Rows; ++row) {
      *reinterpret_cast<T*>(places[sum.total] + row * program.row_bytes[sum.total]) +=
          hn::GetLane(hn::SumOfLanes(Tag<T>(), load(lanes_of(sum, row))));
    }
  }
  for (size_t place = 0; place < program.row_bytes.size(); ++place)
    places[place] += Rows * program.row_bytes[place];
}

template <typename T>
void run_program(const StripProgram& program, std::byte** places, int64_t rows, int64_t columns) {
  constexpr int kRows = kWholeVectors / kShortVectors;
  if constexpr (std::is_same_v<T, float> && kLanes<T> >= 8) {
    if (columns < kWholeVectors * kLanes<T> && columns % (kShortVectors * kLanes<T>) == 0) {
      for (; rows >= kRows; rows -= kRows) run_rows<T, kRows>(program, places, columns);
    }
  }
  for (; rows > 0; --rows) run_rows<T, 1>(program, places, columns);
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
