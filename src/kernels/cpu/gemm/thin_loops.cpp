#include "kernels/cpu/gemm/thin_loops.h"

#include <algorithm>
#include <cstring>

#include "core/dtype.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/thin_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/gemm/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

template <typename S>
constexpr bool kIsHalf = !std::is_arithmetic_v<S>;

// The type in which elements that are stored as S are summed.
template <typename S>
using Wide = std::conditional_t<kIsHalf<S>, float, S>;

template <typename S>
HWY_INLINE Vector<Wide<S>> load_wide(const S* from) {
  if constexpr (kIsHalf<S>) {
    return hn::PromoteTo(Tag<float>(), hn::LoadU(hn::Rebind<S, Tag<float>>(), from));
  } else {
    return load(from);
  }
}

template <typename S>
HWY_NOINLINE Vector<Wide<S>> load_padded(const S* from, int64_t count) {
  S lanes[kLanes<Wide<S>>] = {};
  std::memcpy(lanes, from, count * sizeof(S));
  return load_wide(lanes);
}

// The first lanes of a vector, which hold the end of a row.
template <typename T>
struct Part {
  int64_t count;
  hn::Mask<Tag<T>> mask = hn::FirstN(Tag<T>(), count);

  // The other lanes are 0. Memory may be read up to `end`.
  template <typename S>
  HWY_INLINE Vector<T> load(const S* from, [[maybe_unused]] const std::byte* end) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    if constexpr (kIsHalf<S>) {
      const auto bits = _mm256_maskz_loadu_epi16(mask.raw, from);
      return hn::PromoteTo(Tag<float>(), hn::Vec256<S>{bits});
    } else {
      return hn::MaskedLoad(mask, Tag<T>(), from);
    }
#else
    const bool fits = count == kLanes<T> || end - reinterpret_cast<const std::byte*>(from) >=
                                                kLanes<T> * int64_t{sizeof(S)};
    return HWY_LIKELY(fits) ? hn::IfThenElseZero(mask, load_wide(from)) : load_padded(from, count);
#endif
  }
};

template <typename V>
HWY_INLINE V multiply_add(V x, V y, V sum) {
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    return hn::MulAdd(x, y, sum);
  } else if constexpr (sizeof(hn::TFromV<V>) == 1 && HWY_TARGET != HWY_SCALAR) {
    // There is no product of bytes, but the low byte of a 16-bit product is that of the low bytes.
    const hn::Repartition<uint16_t, hn::DFromV<V>> pairs;
    const auto a = hn::BitCast(pairs, x);
    const auto b = hn::BitCast(pairs, y);
    const auto low = hn::Set(pairs, 0xFF);
    const auto odd = hn::Mul(hn::ShiftRight<8>(a), hn::AndNot(low, b));
    return hn::Add(hn::BitCast(hn::DFromV<V>(), hn::Or(hn::And(hn::Mul(a, b), low), odd)), sum);
  } else {
    return hn::Add(hn::Mul(x, y), sum);
  }
}

// Sums the lanes of each vector. Four at once share most of their shuffles.
template <typename T, int Count>
HWY_INLINE void sum_lanes(const Vector<T>* vectors, T* sums) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (Count == 4 && sizeof(T) == 4) {
    const Tag<T> tag;
    const auto fold = [&](Vector<T> x, Vector<T> y) HWY_ATTR {
      return hn::Add(hn::InterleaveLower(tag, x, y), hn::InterleaveUpper(tag, x, y));
    };
    // Each 128 bits of this hold a part of each of the four sums, in order.
    const Vector<T> parts = fold(fold(vectors[0], vectors[2]), fold(vectors[1], vectors[3]));
    const hn::Full128<T> quad;
    T lanes[kLanes<T>];
    store<T>(parts, lanes);
    auto total = hn::LoadU(quad, lanes);
    for (int64_t i = 4; i < kLanes<T>; i += 4) total = hn::Add(total, hn::LoadU(quad, lanes + i));
    return hn::StoreU(total, quad, sums);
  }
#endif
  UPSLOPE_UNROLL for (int i = 0; i < Count; ++i) {
    if constexpr (sizeof(T) == 1) {
      sums[i] =
          static_cast<T>(hn::GetLane(hn::SumOfLanes(Tag<uint64_t>(), hn::SumsOf8(vectors[i]))));
    } else {
      sums[i] = hn::GetLane(hn::SumOfLanes(Tag<T>(), vectors[i]));
    }
  }
}

// Where a tile starts in each operand.
template <typename S>
struct Corner {
  const Wide<S>* a;
  const S* b;
  Wide<S>* c;
  const Wide<S>* base;

  HWY_INLINE Corner moved(const ThinBlock& block, ProductAxis axis, int64_t steps) const {
    return {a + steps * block.a.strides[axis], b + steps * block.b.strides[axis],
            c + steps * block.c.strides[axis], base + steps * block.base.strides[axis]};
  }
};

// Vectors along K: a tile of dot products, each with a vector of partial sums.
template <typename S, int Rows, int Columns>
HWY_INLINE void dot_tile(const ThinBlock& block, const Corner<S>& corner,
                         const Part<Wide<S>>& last) {
  using T = Wide<S>;
  constexpr int64_t kStep = kLanes<T>;
  const T* const a = corner.a;
  const S* const b = corner.b;
  const int64_t depth = block.sizes[kK];
  const int64_t a_stride = block.a.strides[kM];
  const int64_t b_stride = block.b.strides[kN];
  Accumulators<T, Rows, Columns> sums(0);
  const auto add = [&](const auto& load_a, const auto& load_b) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    Vector<T> columns[Columns];
    UPSLOPE_UNROLL for (int j = 0; j < Columns; ++j) columns[j] = load_b(b + j * b_stride);
    UPSLOPE_UNROLL for (int i = 0; i < Rows; ++i) {
      const Vector<T> row = load_a(a + i * a_stride);
      UPSLOPE_UNROLL for (int j = 0; j < Columns; ++j) {
        sums.values[i][j] = multiply_add(row, columns[j], sums.values[i][j]);
      }
    }
  };
  int64_t k = 0;
  if constexpr (Rows * Columns == 1) {  // several sums, to hide the multiply-add's latency
    Accumulators<T, 1, 4> chains(0);
    for (; k + 4 * kStep <= depth; k += 4 * kStep) {
      chains.for_each([&](Vector<T>& sum, int, int64_t i) HWY_ATTR {
        sum = multiply_add(load(a + k + i), load_wide(b + k + i), sum);
      });
    }
    const auto& [w, x, y, z] = chains.values[0];
    sums.values[0][0] = hn::Add(hn::Add(w, x), hn::Add(y, z));
  }
  // The next tile's columns, if they are too short for the CPU's own prefetcher: less than a page.
  const bool prefetches = Columns > 1 && depth * sizeof(S) < 4096;
  for (; k + kStep <= depth; k += kStep) {
    add([&](const T* row) HWY_ATTR { return load(row + k); },
        [&](const S* column) HWY_ATTR {
          if (prefetches) __builtin_prefetch(column + k + Columns * b_stride);
          return load_wide(column + k);
        });
  }
  if (k < depth) {
    add([&](const T* row) HWY_ATTR { return last.load(row + k, block.a.end); },
        [&](const S* column) HWY_ATTR { return last.load(column + k, block.b.end); });
  }
  UPSLOPE_UNROLL for (int i = 0; i < Rows; ++i) {
    T dots[Columns];
    sum_lanes<T, Columns>(sums.values[i], dots);
    UPSLOPE_UNROLL for (int j = 0; j < Columns; ++j) {
      const Corner<S> dot = corner.moved(block, kM, i).moved(block, kN, j);
      *dot.c = block.base.data != nullptr ? *dot.base + dots[j] : dots[j];
    }
  }
}

// Vectors along N or along the batch. Along N, all the lanes share each element of A. A tile of one
// vector fills only the lanes of `part`.
template <ProductAxis Lanes, typename S, int Rows, int Vectors>
HWY_INLINE void lanes_tile(const ThinBlock& block, const Corner<S>& corner,
                           const Part<Wide<S>>& part) {
  using T = Wide<S>;
  const auto read = [&](const auto* from, const std::byte* end) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    return Vectors == 1 ? part.load(from, end) : load_wide(from);
  };
  const T* a = corner.a;
  const S* b = corner.b;
  const auto add_next_k = [&](Accumulators<T, Rows, Vectors>& to) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    Vector<T> columns[Vectors];
    UPSLOPE_UNROLL for (int j = 0; j < Vectors; ++j) {
      columns[j] = read(b + j * kLanes<T>, block.b.end);
    }
    to.for_each([&](Vector<T>& sum, int row, int64_t lane) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
      const T* x = a + row * block.a.strides[kM];
      sum = multiply_add(Lanes == kN ? splat(*x) : read(x + lane, block.a.end),
                         columns[lane / kLanes<T>], sum);
    });
    a += block.a.strides[kK];
    b += block.b.strides[kK];
  };
  Accumulators<T, Rows, Vectors> sums(0);
  int64_t left = block.sizes[kK];
  if constexpr (Rows * Vectors == 1) {  // a second sum, to hide the multiply-add's latency
    Accumulators<T, 1, 1> odd(0);
    for (; left >= 2; left -= 2) {
      add_next_k(sums);
      add_next_k(odd);
    }
    sums.values[0][0] = hn::Add(sums.values[0][0], odd.values[0][0]);
  }
  for (; left > 0; --left) add_next_k(sums);

  // All the loads come first: one that overlaps a masked store must wait until that is complete.
  if (block.base.data != nullptr) {
    sums.for_each([&](Vector<T>& sum, int row, int64_t lane) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
      sum = hn::Add(sum, read(corner.base + row * block.base.strides[kM] + lane, block.base.end));
    });
  }
  sums.for_each([&](Vector<T> sum, int row, int64_t lane) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    T* const out = corner.c + row * block.c.strides[kM] + lane;
    Vectors == 1 ? store_first(sum, out, part.count) : store(sum, out);
  });
}

// The rows from `first` up to `end`, `Rows` at a time, of each matrix of the batch.
template <ProductAxis Lanes, typename S, int Rows>
HWY_NOINLINE void multiply_rows(const ThinBlock& given, int64_t first, int64_t end) {
  using T = Wide<S>;
  const ThinBlock block = given;  // a copy, so that the compiler knows that no store changes it
  constexpr ProductAxis kInner = Lanes == kBatch ? kBatch : kN;
  constexpr ProductAxis kOuter = Lanes == kBatch ? kN : kBatch;
  constexpr int kWidth = Rows <= 2 ? 4 : kTileVectors;
  const int64_t size = block.sizes[kInner];
  const Part<T> whole{kLanes<T>};
  const Part<T> last{block.sizes[Lanes] % kLanes<T>};
  const Corner<S> origin{at<T>(block.a.data, 0), at<S>(block.b.data, 0),
                         reinterpret_cast<T*>(block.c.data), at<T>(block.base.data, 0)};
  for (int64_t outer = 0; outer < block.sizes[kOuter]; ++outer) {
    for (int64_t row = first; row < end; row += Rows) {
      const Corner<S> start = origin.moved(block, kOuter, outer).moved(block, kM, row);
      int64_t i = 0;
      if constexpr (Lanes == kK) {
        for (; i + kWidth <= size; i += kWidth)
          dot_tile<S, Rows, kWidth>(block, start.moved(block, kN, i), last);
        for (; i < size; ++i) dot_tile<S, Rows, 1>(block, start.moved(block, kN, i), last);
      } else {
        for (; i + kWidth * kLanes<T> <= size; i += kWidth * kLanes<T>)
          lanes_tile<Lanes, S, Rows, kWidth>(block, start.moved(block, Lanes, i), whole);
        for (; i < size; i += kLanes<T>) {
          lanes_tile<Lanes, S, Rows, 1>(block, start.moved(block, Lanes, i),
                                        i + kLanes<T> <= size ? whole : last);
        }
      }
    }
  }
}

template <ProductAxis Lanes, typename S>
void multiply(const ThinBlock& block) {
  const int64_t rows = block.sizes[kM];
  int64_t done = 0;
  if constexpr (Lanes != kBatch) {
    if (rows >= 4) multiply_rows<Lanes, S, 4>(block, 0, rows / 4 * 4);
    if (rows % 4 >= 2) multiply_rows<Lanes, S, 2>(block, rows / 4 * 4, rows / 2 * 2);
    done = rows / 2 * 2;
  }
  if (done < rows) multiply_rows<Lanes, S, 1>(block, done, rows);
}

template <typename S>
ThinLoop loop_for(ProductAxis lanes) {
  if constexpr (!kIsHalf<S>) {
    if (lanes == kBatch) return &multiply<kBatch, S>;
  }
  return lanes == kK ? &multiply<kK, S> : lanes == kN ? &multiply<kN, S> : nullptr;
}

}  // namespace

ThinLoop find_thin_loop(ProductAxis lanes, DType b) {
  // Highway's float16 conversions are exact only on targets that have instructions for them.
#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || UPSLOPE_NEON
  if (b == DType::float16) return loop_for<hwy::float16_t>(lanes);
  if (b == DType::bfloat16) return loop_for<hwy::bfloat16_t>(lanes);
#endif
  if (b != sum_type(b)) return nullptr;
  if (b == DType::float32) return loop_for<float>(lanes);
  if (b == DType::float64) return loop_for<double>(lanes);
  if (item_size(b) == 1) return loop_for<uint8_t>(lanes);
  if (item_size(b) == 2) return loop_for<uint16_t>(lanes);
  return item_size(b) == 4 ? loop_for<uint32_t>(lanes) : loop_for<uint64_t>(lanes);
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_thin_loop);

DType sum_type(DType dtype) { return is_integer(dtype) ? dtype : compute_type(dtype); }

ThinLoop thin_loop(ProductAxis lanes, DType b) {
  return HWY_DYNAMIC_DISPATCH(find_thin_loop)(lanes, b);
}

}  // namespace upslope::cpu
#endif
