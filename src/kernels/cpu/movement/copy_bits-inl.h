// Copies tiles between any two layouts without converting. T is an unsigned integer.
#if defined(UPSLOPE_COPY_BITS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_COPY_BITS_INL_H
#undef UPSLOPE_COPY_BITS_INL_H
#else
#define UPSLOPE_COPY_BITS_INL_H
#endif

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/cpu/movement/tile_copy.h"
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// Sets to[i] to vector_at(i), for `count` elements that fill at least one vector of the tag.
template <typename D, typename VectorAt>
HWY_INLINE void write_row(D tag, hn::TFromD<D>* to, int64_t count, const VectorAt& vector_at) {
  const int64_t last = count - hn::MaxLanes(tag);  // the last vector may overlap the one before it
  for (int64_t i = 0; i < last; i += hn::MaxLanes(tag)) hn::StoreU(vector_at(i), tag, to + i);
  hn::StoreU(vector_at(last), tag, to + last);
}

// Copies rows, or with a column stride of 0 fills them, in the widest vectors that they can hold.
template <typename T, int64_t Lanes = kLanes<T>>
HWY_INLINE void copy_rows(const Tile& from, const Tile& to, int64_t rows, int64_t columns) {
  if constexpr (Lanes > 1) {
    if (columns < Lanes) return copy_rows<T, Lanes / 2>(from, to, rows, columns);
  }
  const hn::CappedTag<T, Lanes> tag;
  const auto* in = reinterpret_cast<const T*>(from.data);
  auto* out = reinterpret_cast<T*>(to.data);
  for (; rows > 0; --rows, in += from.row_stride, out += to.row_stride) {
    if (from.column_stride == 0) {
      const auto value = hn::Set(tag, *in);
      write_row(tag, out, columns, [&](int64_t) HWY_ATTR { return value; });
    } else if (Lanes == kLanes<T> && columns * sizeof(T) >= 2048) {
      std::memmove(out, in, columns * sizeof(T));  // which aligns its stores
    } else {
      write_row(tag, out, columns, [&](int64_t i) HWY_ATTR { return hn::LoadU(tag, in + i); });
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
template <int64_t Side, typename D>
HWY_INLINE void transpose_square(D tag, hn::Vec<D>* square) {
  // Parting the even elements from the odd ones rotates the bits of each one's index by a place.
  // AVX2 is slow to cross between halves of a vector, so there that is done just once, at the end.
  constexpr bool kKeepsHalves = HWY_TARGET == HWY_AVX2 && Side * sizeof(hn::TFromD<D>) == 32;
  constexpr int kSpan = kKeepsHalves ? Side / 2 : Side;
  UPSLOPE_UNROLL
  for (int round = 1; round < kSpan; round *= 2) {
    hn::Vec<D> mixed[Side];
    UPSLOPE_UNROLL
    for (int i = 0; i < Side / 2; ++i) {
      if constexpr (kKeepsHalves) {
        const int first = i / (kSpan / 2) * kSpan + i % (kSpan / 2);
        mixed[2 * i] = hn::InterleaveLower(tag, square[first], square[first + kSpan / 2]);
        mixed[2 * i + 1] = hn::InterleaveUpper(tag, square[first], square[first + kSpan / 2]);
      } else {
        mixed[i] = hn::ConcatEven(tag, square[2 * i + 1], square[2 * i]);
        mixed[Side / 2 + i] = hn::ConcatOdd(tag, square[2 * i + 1], square[2 * i]);
      }
    }
    UPSLOPE_UNROLL
    for (int i = 0; i < Side; ++i) square[i] = mixed[i];
  }
  if constexpr (kKeepsHalves) {
    UPSLOPE_UNROLL
    for (int i = 0; i < kSpan; ++i) {
      const hn::Vec<D> top = square[i];
      square[i] = hn::ConcatLowerLower(tag, square[kSpan + i], top);
      square[kSpan + i] = hn::ConcatUpperUpper(tag, square[kSpan + i], top);
    }
  }
}

// Copies to rows from columns, in squares. False if not even the smallest fit.
template <typename T, int64_t Side = std::min<int64_t>(kLanes<T>, 16)>
HWY_INLINE bool transpose(const Tile& from, const Tile& to, int64_t rows, int64_t columns) {
  if (std::min(rows, columns) < Side) {
    if constexpr (Side > 4 && Side * sizeof(T) > 8)
      return transpose<T, Side / 2>(from, to, rows, columns);
    return false;
  }
  const hn::CappedTag<T, Side> tag;
  for (int64_t top = 0; top < rows; top += Side) {
    for (int64_t left = 0; left < columns; left += Side) {
      const int64_t row = std::min(top, rows - Side);  // the last squares may overlap
      const int64_t column = std::min(left, columns - Side);
      const T* in = reinterpret_cast<const T*>(from.data) + column * from.column_stride + row;
      T* out = reinterpret_cast<T*>(to.data) + row * to.row_stride + column;
      hn::Vec<decltype(tag)> square[Side];
      UPSLOPE_UNROLL
      for (int i = 0; i < Side; ++i) square[i] = hn::LoadU(tag, in + i * from.column_stride);
      transpose_square<Side>(tag, square);
      UPSLOPE_UNROLL
      for (int i = 0; i < Side; ++i) hn::StoreU(square[i], tag, out + i * to.row_stride);
    }
  }
  return true;
}
#endif

// Converts between planes and pixels of `Channels` interleaved elements. There must be at least a
// vector of pixels.
template <int Channels, bool ToPlanes, typename T>
HWY_INLINE void shuffle_pixels(T* pixels, T* planes, int64_t plane_stride, int64_t count) {
  const Tag<T> tag;
  for (int64_t next = 0; next < count; next += kLanes<T>) {
    const int64_t i = std::min(next, count - kLanes<T>);
    T* const at = pixels + i * Channels;
    Vector<T> v[4];
    if constexpr (ToPlanes) {
      if constexpr (Channels == 2) hn::LoadInterleaved2(tag, at, v[0], v[1]);
      if constexpr (Channels == 3) hn::LoadInterleaved3(tag, at, v[0], v[1], v[2]);
      if constexpr (Channels == 4) hn::LoadInterleaved4(tag, at, v[0], v[1], v[2], v[3]);
      for (int c = 0; c < Channels; ++c) store(v[c], planes + c * plane_stride + i);
    } else {
      for (int c = 0; c < Channels; ++c) v[c] = load(planes + c * plane_stride + i);
      if constexpr (Channels == 2) hn::StoreInterleaved2(v[0], v[1], tag, at);
      if constexpr (Channels == 3) hn::StoreInterleaved3(v[0], v[1], v[2], tag, at);
    }
  }
}

// For a tile whose rows are the source's columns. False if it is too small for vectors.
template <typename T>
HWY_INLINE bool copy_transposed(const Tile& from, const Tile& to, int64_t rows, int64_t columns) {
  if constexpr (sizeof(T) == 4) {
    auto* in = reinterpret_cast<T*>(from.data);
    auto* out = reinterpret_cast<T*>(to.data);
    if (to.row_stride == columns && rows >= kLanes<T> && (columns == 2 || columns == 3)) {
      if (columns == 2) shuffle_pixels<2, false>(out, in, from.column_stride, rows);
      if (columns == 3) shuffle_pixels<3, false>(out, in, from.column_stride, rows);
      return true;
    }
    if (from.column_stride == rows && columns >= kLanes<T> && rows >= 2 && rows <= 4) {
      if (rows == 2) shuffle_pixels<2, true>(in, out, to.row_stride, columns);
      if (rows == 3) shuffle_pixels<3, true>(in, out, to.row_stride, columns);
      if (rows == 4) shuffle_pixels<4, true>(in, out, to.row_stride, columns);
      return true;
    }
  }
#if HWY_TARGET != HWY_SCALAR
  return transpose<T>(from, to, rows, columns);
#else
  return false;
#endif
}

// Copies to every second element, if masks can spare those between. Returns how many it has copied.
template <typename T>
HWY_INLINE int64_t spread_out([[maybe_unused]] const T* in, [[maybe_unused]] T* out,
                              [[maybe_unused]] int64_t count) {
  int64_t done = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if constexpr (sizeof(T) == 4) {
    const auto is_even = hn::Eq(hn::And(hn::Iota(Tag<T>(), 0), splat<T>(1)), splat<T>(0));
    const hn::Rebind<T, Tag<uint64_t>> half;
    for (; done + kLanes<uint64_t> <= count; done += kLanes<uint64_t>) {
      const auto wide = hn::PromoteTo(Tag<uint64_t>(), hn::LoadU(half, in + done));
      hn::BlendedStore(hn::BitCast(Tag<T>(), wide), is_even, Tag<T>(), out + 2 * done);
    }
  }
#endif
  return done;
}

template <typename T>
HWY_INLINE void copy_one_by_one(const Tile& from, const Tile& to, int64_t rows, int64_t columns) {
  const auto* in = reinterpret_cast<const T*>(from.data);
  auto* out = reinterpret_cast<T*>(to.data);
  for (; rows > 0; --rows, in += from.row_stride, out += to.row_stride) {
    // The compiler vectorises the two strides that it can see.
    if (to.column_stride == 1 && from.column_stride == -1) {
      for (int64_t i = 0; i < columns; ++i) out[i] = in[-i];
    } else if (to.column_stride == 1 && from.column_stride == 2) {
      for (int64_t i = 0; i < columns; ++i) out[i] = in[2 * i];
    } else {
      int64_t i =
          to.column_stride == 2 && from.column_stride == 1 ? spread_out(in, out, columns) : 0;
#pragma GCC unroll 4
      for (; i < columns; ++i) out[i * to.column_stride] = in[i * from.column_stride];
    }
  }
}

template <typename T>
HWY_NOINLINE void copy_bits(const Tile& source, const Tile& target, int64_t rows, int64_t columns) {
  if (rows == 0 || columns == 0) return;
  Tile from = source;  // copies, which no store can change
  Tile to = target;
  const auto swap_axes = [&] {
    std::swap(rows, columns);
    std::swap(from.row_stride, from.column_stride);
    std::swap(to.row_stride, to.column_stride);
  };
  if (columns == 1 || (rows > 1 && to.row_stride == 1 && to.column_stride != 1)) swap_axes();
  if (from.row_stride == columns * from.column_stride &&
      to.row_stride == columns * to.column_stride)
    columns *= std::exchange(rows, 1);
  if (from.row_stride == 0 && rows >= 32 && columns < 64 && to.is_dense(rows, columns)) {
    // One short row, repeated: copy what has been written so far, again and again.
    copy_one_by_one<T>(from, to, 1, columns);
    for (int64_t done = 1; done < rows; done *= 2) {
      std::memcpy(to.data + done * columns * sizeof(T), to.data,
                  std::min(done, rows - done) * columns * sizeof(T));
    }
    return;
  }
  if (to.column_stride == 1) {
    // Repeating each element a few times is interleaving a plane with itself.
    const bool repeats = from.row_stride == 1 && from.column_stride == 0 && columns < 4;
    if (repeats && copy_transposed<T>(from, to, rows, columns)) return;
    if (from.column_stride == 0 || from.column_stride == 1)
      return copy_rows<T>(from, to, rows, columns);
    if (from.row_stride == 1 && copy_transposed<T>(from, to, rows, columns)) return;
  }
  if (columns >= 8 || rows <= columns) return copy_one_by_one<T>(from, to, rows, columns);
  // The longer way makes the better inner loop, over as many rows as stay in the cache.
  constexpr int64_t kBand = 256;
  swap_axes();
  for (; columns > 0; columns -= kBand) {
    copy_one_by_one<T>(from, to, rows, std::min(columns, kBand));
    from.data += kBand * from.column_stride * int64_t{sizeof(T)};
    to.data += kBand * to.column_stride * int64_t{sizeof(T)};
  }
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
