#include "kernels/cpu/movement/tile_copy.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/dtype.h"
#include "kernels/cpu/movement/convert.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/movement/tile_copy.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

template <typename From, typename To>
HWY_INLINE void copy_dense(const From* from, To* to, int64_t count) {
  int64_t i = 0;
  // Highway's float16 conversions are exact only on targets that have instructions for them.
#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON)
  const hn::Rebind<hwy::float16_t, Tag<float>> float16s;
  if constexpr (std::is_same_v<From, Float16> && std::is_same_v<To, float>) {
    for (; i + kLanes<float> <= count; i += kLanes<float>) {
      const auto* source = reinterpret_cast<const hwy::float16_t*>(from + i);
      store(hn::PromoteTo(Tag<float>(), hn::LoadU(float16s, source)), to + i);
    }
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Float16>) {
    for (; i + kLanes<float> <= count; i += kLanes<float>) {
      auto* target = reinterpret_cast<hwy::float16_t*>(to + i);
      hn::StoreU(hn::DemoteTo(float16s, load(from + i)), float16s, target);
    }
  }
#endif
  if constexpr (std::is_same_v<From, To> && std::is_arithmetic_v<From>) {
    for (; i + kLanes<To> <= count; i += kLanes<To>) store(load(from + i), to + i);
  }
  for (; i < count; ++i) to[i] = convert<To>(from[i]);
}

// Reads `count` groups of Rows neighbours, and writes the members of each to as many rows.
template <int Rows, typename T>
HWY_INLINE int64_t deinterleave(const T* from, T* to, int64_t row_stride, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    Vector<T> v[4];
    if constexpr (Rows == 2) hn::LoadInterleaved2(Tag<T>(), from + i * Rows, v[0], v[1]);
    if constexpr (Rows == 3) hn::LoadInterleaved3(Tag<T>(), from + i * Rows, v[0], v[1], v[2]);
    if constexpr (Rows == 4)
      hn::LoadInterleaved4(Tag<T>(), from + i * Rows, v[0], v[1], v[2], v[3]);
    for (int row = 0; row < Rows; ++row) store(v[row], to + row * row_stride + i);
  }
  return i;
}

#if HWY_TARGET != HWY_SCALAR
// Copies squares of 4 x 4 to rows from columns. Returns how many columns it has copied.
template <typename T>
HWY_INLINE int64_t transpose(const T* from, int64_t column_stride, T* to, int64_t row_stride,
                             int64_t rows, int64_t columns) {
  const hn::Full128<T> quad;
  const hn::Full128<uint64_t> pairs;
  int64_t column = 0;
  for (; column + 4 <= columns; column += 4, from += 4 * column_stride, to += 4) {
    for (int64_t next = 0; next < rows; next += 4) {
      const int64_t row = std::min(next, rows - 4);  // the last square may overlap
      const auto in = [&](int i)
                          HWY_ATTR { return hn::LoadU(quad, from + i * column_stride + row); };
      const auto write = [&](int64_t i, auto front, auto back) HWY_ATTR {
        const auto a = hn::BitCast(pairs, front);
        const auto b = hn::BitCast(pairs, back);
        hn::StoreU(hn::BitCast(quad, hn::InterleaveLower(pairs, a, b)), quad, to + i * row_stride);
        hn::StoreU(hn::BitCast(quad, hn::InterleaveUpper(pairs, a, b)), quad,
                   to + (i + 1) * row_stride);
      };
      const hn::Vec128<T> v[] = {in(0), in(1), in(2), in(3)};
      write(row, hn::InterleaveLower(quad, v[0], v[1]), hn::InterleaveLower(quad, v[2], v[3]));
      write(row + 2, hn::InterleaveUpper(quad, v[0], v[1]), hn::InterleaveUpper(quad, v[2], v[3]));
    }
  }
  return column;
}
#endif

// For transposes and short last axes. Returns how many columns it has copied.
template <typename T>
HWY_INLINE int64_t copy_shuffled(const Tile& from, const Tile& to, int64_t rows, int64_t columns) {
  const auto* in = reinterpret_cast<const T*>(from.data);
  auto* out = reinterpret_cast<T*>(to.data);
  if (to.column_stride != 1) return 0;
  if (from.row_stride == 1 && to.row_stride == 3 && columns == 3 &&
      rows >= kLanes<T>) {  // planes of colour to pixels
    for (int64_t next = 0; next < rows; next += kLanes<T>) {
      const int64_t row = std::min(next, rows - kLanes<T>);
      hn::StoreInterleaved3(load(in + row), load(in + from.column_stride + row),
                            load(in + 2 * from.column_stride + row), Tag<T>(), out + 3 * row);
    }
    return columns;
  }
  if (from.row_stride == 1 && from.column_stride == rows) {
    if (rows == 2) return deinterleave<2>(in, out, to.row_stride, columns);
    if (rows == 3) return deinterleave<3>(in, out, to.row_stride, columns);
    if (rows == 4) return deinterleave<4>(in, out, to.row_stride, columns);
  }
#if HWY_TARGET != HWY_SCALAR
  if (from.row_stride == 1 && from.column_stride > 1 && rows >= 4) {
    return transpose(in, from.column_stride, out, to.row_stride, rows, columns);
  }
#endif

  const hn::CappedTag<T, 4> quad;
  const auto width = static_cast<int64_t>(hn::Lanes(quad));
  if (from.column_stride != 0 || to.row_stride != columns || columns < 2 || columns > 16) return 0;
  // Each row's value is stored in whole quads; what spills over is replaced by the next row.
  const int64_t safe_rows = std::max<int64_t>(rows - 2, 0);
  for (int64_t row = 0; row < safe_rows; ++row) {
    const auto value = hn::Set(quad, in[row * from.row_stride]);
    for (int64_t i = 0; i < columns; i += width) hn::StoreU(value, quad, out + row * columns + i);
  }
  for (int64_t row = safe_rows; row < rows; ++row) {
    std::fill_n(out + row * columns, columns, in[row * from.row_stride]);
  }
  return columns;
}

template <typename From, typename To>
void copy(const Tile& source, const Tile& target, int64_t rows, int64_t columns) {
  Tile from = source;
  Tile to = target;
  if constexpr (std::is_same_v<From, uint32_t> && std::is_same_v<To, uint32_t>) {
    const int64_t done = copy_shuffled<uint32_t>(from, to, rows, columns);
    if (done == columns) return;
    from = from.from(0, done, DType::uint32);
    to = to.from(0, done, DType::uint32);
    columns -= done;
  }
  if (from.is_dense(rows, columns) && to.is_dense(rows, columns)) {
    columns *= std::exchange(rows, 1);
    from.column_stride = to.column_stride = 1;
  } else if (columns < 8 && rows > columns) {  // the longer way makes the better inner loop
    std::swap(rows, columns);
    std::swap(from.row_stride, from.column_stride);
    std::swap(to.row_stride, to.column_stride);
  }
  if (from.column_stride == 1 && to.column_stride == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      copy_dense(reinterpret_cast<const From*>(from.data) + row * from.row_stride,
                 reinterpret_cast<To*>(to.data) + row * to.row_stride, columns);
    }
  } else if constexpr (std::is_same_v<From, To> || std::is_same_v<From, float> ||
                       std::is_same_v<To, float>) {
    copy_strided<From, To>(from, to, rows, columns);
  } else {
    copy_strided_on_any_target<From, To>(from, to, rows, columns);
  }
}

template <size_t FromIndex, size_t ToIndex>
constexpr TileCopy copy_if_needed() {
  using From = std::tuple_element_t<FromIndex, ElementTypes>;
  using To = std::tuple_element_t<ToIndex, ElementTypes>;
  constexpr auto kFrom = static_cast<DType>(FromIndex);
  constexpr auto kTo = static_cast<DType>(ToIndex);
  if constexpr (kFrom == kTo) {
    using Bits = hwy::UnsignedFromSize<sizeof(From)>;
    return &copy<Bits, Bits>;
  } else if constexpr (compute_type(kFrom) == kFrom || compute_type(kTo) == kTo) {
    return &copy<From, To>;
  } else {
    return nullptr;
  }
}

template <size_t... Pair>
constexpr std::array<TileCopy, sizeof...(Pair)> all_copies(std::index_sequence<Pair...>) {
  return {copy_if_needed<Pair / kDTypeCount, Pair % kDTypeCount>()...};
}

}  // namespace

TileCopy find_tile_copy(DType from, DType to) {
  static constexpr auto kCopies = all_copies(std::make_index_sequence<kDTypeCount * kDTypeCount>());
  return kCopies[static_cast<size_t>(from) * kDTypeCount + static_cast<size_t>(to)];
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_tile_copy);

TileCopy tile_copy(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(find_tile_copy)(from, to); }

}  // namespace upslope::cpu
#endif
