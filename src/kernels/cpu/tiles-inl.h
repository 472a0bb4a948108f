// What the register-tiled loops share, compiled once for each target.
#if defined(UPSLOPE_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_TILES_INL_H
#undef UPSLOPE_TILES_INL_H
#else
#define UPSLOPE_TILES_INL_H
#endif

#include <utility>

#include "kernels/cpu/microkernels.h"
#include "kernels/cpu/vector-inl.h"
#include "kernels/problems.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#undef UPSLOPE_UNROLL
#define UPSLOPE_UNROLL _Pragma("GCC unroll 8")

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// Six rows of sums, a row of weights and one broadcast take 29 of 32 registers, or 15 of 16.
inline constexpr int kTileVectors =
    HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) ? 4 : 2;

template <typename T>
HWY_INLINE const T* at(const std::byte* data, int64_t bytes) {
  return reinterpret_cast<const T*>(data + bytes);
}

// Where the weights of a tile's `vector` start. A tile starts on a panel, or lies within one.
template <typename T>
HWY_INLINE const T* weights_of(const TileInput& input, int vector) {
  const int64_t column = vector * kLanes<T>;
  return at<T>(input.weights, column / kPanelWidth * input.panel_stride) + column % kPanelWidth;
}

// Asks for the lines that the end of a tile will touch, so that they arrive during its products.
template <int Rows, int Bytes>
HWY_INLINE void prefetch_tile(const std::byte* data, int64_t stride) {
  if (data == nullptr) return;
  UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
    UPSLOPE_UNROLL for (int byte = 0; byte < Bytes; byte += 64) {
      __builtin_prefetch(data + row * stride + byte);
    }
  }
}

// `pick` is a template over a tile's rows and vectors, which returns that microkernel.
template <typename T, int Rows, typename Pick>
constexpr MicrokernelSet make_set(Pick pick) {
  return [&]<int... Index>(std::integer_sequence<int, Index...>) {
    MicrokernelSet set{Rows, kTileVectors * kLanes<T>, kLanes<T>, {}};
    ((set.variants[Index / kTileVectors][Index % kTileVectors] =
          pick.template operator()<Index / kTileVectors + 1, Index % kTileVectors + 1>()),
     ...);
    return set;
  }(std::make_integer_sequence<int, Rows * kTileVectors>());
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
