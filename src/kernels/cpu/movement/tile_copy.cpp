// A pair of types has a loop only for dense rows. Any other layout is first gathered into a buffer,
// or afterwards scattered from one, by the copies that do not convert.
#include "kernels/cpu/movement/tile_copy.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/dtype.h"
#include "kernels/cpu/movement/convert.h"
#include "kernels/cpu/movement/pieces.h"
#include "kernels/cpu/simd/independent.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/movement/tile_copy.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/movement/copy_bits-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

// Returns how many it has converted: those before the first run that int32 cannot hold.
template <typename From, typename To>
HWY_INLINE int64_t convert_through_int32(const From* from, To* __restrict to, int64_t count) {
  constexpr int64_t kRun = 64;
  int64_t done = 0;
  for (; done + kRun <= count; done += kRun) {
    Vector<From> size = splat<From>(0);
    for (int64_t i = 0; i < kRun; i += kLanes<From>)
      size = hn::Add(size, hn::Abs(load(from + done + i)));
    if (!hn::AllTrue(Tag<From>(), hn::Lt(size, splat<From>(0x1p31)))) break;
    for (int64_t i = done; i < done + kRun; ++i)
      to[i] = static_cast<To>(static_cast<int32_t>(from[i]));
  }
  return done;
}

template <typename From, typename To>
void convert_row(const std::byte* source, std::byte* target, int64_t count) {
  const auto* from = reinterpret_cast<const From*>(source);
  auto* to = reinterpret_cast<To*>(target);
  int64_t i = 0;
  // Highway's float16 conversions are exact only on targets that have instructions for them.
#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || UPSLOPE_NEON
  const hn::Rebind<hwy::float16_t, Tag<float>> float16s;
  if constexpr (std::is_same_v<From, Float16> && std::is_same_v<To, float>) {
    for (; i + kLanes<float> <= count; i += kLanes<float>) {
      const auto* halves = reinterpret_cast<const hwy::float16_t*>(from + i);
      store(hn::PromoteTo(Tag<float>(), hn::LoadU(float16s, halves)), to + i);
    }
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Float16>) {
    for (; i + kLanes<float> <= count; i += kLanes<float>) {
      auto* halves = reinterpret_cast<hwy::float16_t*>(to + i);
      hn::StoreU(hn::DemoteTo(float16s, load(from + i)), float16s, halves);
    }
  }
#endif
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>)
    i = convert_through_int32(from, to, count);
  UPSLOPE_INDEPENDENT
  for (; i < count; ++i) to[i] = convert<To>(from[i]);
}

struct Conversion {
  void (*convert_row)(const std::byte* from, std::byte* to, int64_t count);
  TileCopy gather;
  TileCopy scatter;
  int64_t from_bytes;
  int64_t to_bytes;
};

HWY_NOINLINE void convert_tile(const Conversion& how, const Tile& from, const Tile& to,
                               int64_t rows, int64_t columns) {
  if (from.is_dense(rows, columns) && to.is_dense(rows, columns))
    return how.convert_row(from.data, to.data, rows * columns);
  if (rows == 0 || columns == 0) return;
  const auto source_at = [&](int64_t row, int64_t column) {
    return from.data + (row * from.row_stride + column * from.column_stride) * how.from_bytes;
  };
  const auto target_at = [&](int64_t row, int64_t column) {
    return to.data + (row * to.row_stride + column * to.column_stride) * how.to_bytes;
  };
  if (from.column_stride == 1 && to.column_stride == 1 && (columns % 32 == 0 || columns >= 256)) {
    for (int64_t row = 0; row < rows; ++row)
      how.convert_row(source_at(row, 0), target_at(row, 0), columns);
    return;
  }

  constexpr int64_t kCapacity = 1024;
  alignas(64) std::byte gathered[kCapacity * 8];
  alignas(64) std::byte converted[kCapacity * 8];
  // A value that fills a row is converted once.
  const bool is_broadcast = from.column_stride == 0;
  const PieceShape piece = is_broadcast ? PieceShape{kCapacity, columns}
                                        : piece_shape(rows, columns, kCapacity,
                                                      is_transposed(from) || is_transposed(to));
  for (int64_t top = 0; top < rows; top += piece.rows) {
    for (int64_t left = 0; left < columns; left += piece.columns) {
      const int64_t height = std::min(piece.rows, rows - top);
      const int64_t width = std::min(piece.columns, columns - left);
      const int64_t distinct = is_broadcast ? 1 : width;
      const Tile in{source_at(top, left), from.row_stride, from.column_stride};
      const Tile out{target_at(top, left), to.row_stride, to.column_stride};
      const bool gathers = !in.is_dense(height, distinct);
      const bool scatters = is_broadcast || !out.is_dense(height, width);
      if (gathers) how.gather(in, {gathered, distinct, 1}, height, distinct);
      how.convert_row(gathers ? gathered : in.data, scatters ? converted : out.data,
                      height * distinct);
      if (scatters) how.scatter({converted, distinct, is_broadcast ? 0 : 1}, out, height, width);
    }
  }
}

template <typename T>
using Bits = hwy::UnsignedFromSize<sizeof(T)>;

template <typename From, typename To>
void copy(const Tile& from, const Tile& to, int64_t rows, int64_t columns) {
  static constexpr Conversion kConversion{&convert_row<From, To>, &copy_bits<Bits<From>>,
                                          &copy_bits<Bits<To>>, sizeof(From), sizeof(To)};
  convert_tile(kConversion, from, to, rows, columns);
}

// Pairs that differ only in a sign that has no effect share a loop.
template <size_t FromIndex, size_t ToIndex>
constexpr TileCopy copy_if_needed() {
  using From = std::tuple_element_t<FromIndex, ElementTypes>;
  using To = std::tuple_element_t<ToIndex, ElementTypes>;
  constexpr auto kFrom = static_cast<DType>(FromIndex);
  constexpr auto kTo = static_cast<DType>(ToIndex);
  if constexpr (kFrom == kTo ||
                (is_integer(kFrom) && is_integer(kTo) && sizeof(From) == sizeof(To))) {
    return &copy_bits<Bits<From>>;
  } else if constexpr (!is_floating(kFrom) && !is_floating(kTo)) {
    using Source =
        std::conditional_t<is_integer(kFrom) && sizeof(From) >= sizeof(To), Bits<From>, From>;
    return &copy<Source, std::conditional_t<is_integer(kTo), Bits<To>, To>>;
  } else if constexpr (compute_type(kFrom) == kFrom || compute_type(kTo) == kTo) {
    return &copy<From, std::conditional_t<is_integer(kTo) && sizeof(To) < 8, Bits<To>, To>>;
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
