#include "kernels/cpu/gemm/bfloat16_matmul.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/threads.h"
#include "kernels/cpu/gemm/matrix_rows.h"
#include "kernels/cpu/gemm/tiled_kernel.h"
#include "kernels/cpu/movement/copy_list.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/bfloat16_matmul.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/dot_products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

template <typename Dot>
bool is_native() {
  if constexpr (requires { Dot::is_present(); }) {
    static const bool is_present = Dot::is_present();
    return is_present;
  }
  return false;
}

bool has_native_bfloat16() { return is_native<NativeBf16Dot>(); }

// Packs `depth` rows of at most one panel's columns. A word holds two rows, the first in its low
// half.
void pack_words(const Tile& from, int64_t depth, int64_t columns, uint32_t* to) {
  const auto* const data = reinterpret_cast<const uint16_t*>(from.data);
  const int64_t k_stride = from.row_stride;
  const int64_t stride = from.column_stride;
  if (columns < kPanelWidth) std::fill_n(to, ceil_div(depth, 2) * kPanelWidth, 0);
  int64_t k = 0;
  if (k_stride == 1 && stride % 2 == 0 && reinterpret_cast<uintptr_t>(data) % 4 == 0) {
    tile_copy(DType::uint32, DType::uint32)({from.data, 1, stride / 2},
                                            {reinterpret_cast<std::byte*>(to), kPanelWidth, 1},
                                            depth / 2, columns);
    k = depth / 2 * 2;
  }
  for (; k < depth; k += 2) {
    const uint16_t* const low = data + k * k_stride;
    uint32_t* HWY_RESTRICT const words = to + k / 2 * kPanelWidth;
    if (k + 1 == depth) {
      for (int64_t i = 0; i < columns; ++i) words[i] = low[i * stride];
    } else if (stride == 1 && columns == kPanelWidth) {
      const hn::Rebind<uint16_t, Tag<uint32_t>> halves;
      for (int64_t i = 0; i < kPanelWidth; i += kLanes<uint32_t>) {
        const auto first = hn::PromoteTo(Tag<uint32_t>(), hn::LoadU(halves, low + i));
        const auto second = hn::PromoteTo(Tag<uint32_t>(), hn::LoadU(halves, low + k_stride + i));
        store(hn::Or(first, hn::ShiftLeft<16>(second)), words + i);
      }
    } else {
      for (int64_t i = 0; i < columns; ++i)
        words[i] = low[i * stride] | uint32_t{low[i * stride + k_stride]} << 16;
    }
  }
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(has_native_bfloat16);
HWY_EXPORT(pack_words);

namespace {

// From [batch..., K, N] to [batch..., panels, words, kPanelWidth].
KernelPtr prepare_word_packing(const Layout& weights) {
  // A task's rows are few enough to stay in the cache from one panel to the next.
  const int64_t task_depth = weights.strides.back() == 1 ? 32 : 1024;
  const int64_t task_columns = kTaskElements / task_depth;
  const int64_t k = *(weights.sizes.end() - 2);
  const int64_t n = weights.sizes.back();
  const LoopNest batch({&weights, 1}, axis_range(0, weights.rank() - 2));
  return kernel_of([=](const Launch& launch) {
    const int64_t down = ceil_div(k, task_depth);
    const int64_t across = ceil_div(n, task_columns);
    const ThreadLimit limit(weights.count() < kTaskElements ? 1 : 0);
    parallel_for(batch.iterations() * down * across, [&](int64_t task, int) {
      const int64_t matrix = task / (down * across);
      const int64_t top = task / across % down * task_depth;
      const int64_t left = task % across * task_columns;
      int64_t offset = 0;
      batch.add_offsets(matrix, &offset);
      const Tile from{launch.inputs[0].host() + offset * 2, *(weights.strides.end() - 2),
                      weights.strides.back()};
      for (int64_t column = left; column < std::min(n, left + task_columns);
           column += kPanelWidth) {
        const int64_t start =
            (matrix * round_up(n, kPanelWidth) + column) * ceil_div(k, 2) + top / 2 * kPanelWidth;
        HWY_DYNAMIC_DISPATCH(pack_words)(
            from.from(top, column, weights.dtype), std::min(task_depth, k - top),
            std::min(kPanelWidth, n - column), launch.outputs[0].host<uint32_t>() + start);
      }
    });
  });
}

// The microkernels read rows in whole words. What fills the last one must be 0, and not a NaN.
Layout with_whole_words(const Layout& input, Staging& staging) {
  const int64_t k = input.sizes.back();
  if (k % 2 == 0 && input.strides.back() == 1) return input;
  Ints sizes = input.sizes;
  sizes.back() = round_up(k, 2);
  const Layout padded = contiguous_layout(input.dtype, sizes);
  auto copies = std::make_unique<CopyList>();
  copies->add(0, input, 0, {input.dtype, input.sizes, padded.strides}, 0);
  sizes.back() = k % 2;
  copies->add_zeros({input.dtype, sizes, padded.strides}, k);
  staging.convert_input(0, padded.bytes(), std::move(copies));
  return padded;
}

}  // namespace

bool has_bfloat16_products() { return HWY_DYNAMIC_DISPATCH(has_native_bfloat16)(); }

KernelPtr prepare_bfloat16_matmul(const Operands& operands) {
  const Layout& output = operands.outputs[0];
  const Layout& weights = operands.inputs[1];
  const int64_t n = output.sizes.back();
  const int64_t words = ceil_div(operands.inputs[0].sizes.back(), 2);
  const Layout batch = contiguous_layout(weights.dtype, without_last_axes(weights, 2).sizes);

  Staging staging;
  auto rows =
      std::make_unique<MatrixRows>(with_whole_words(operands.inputs[0], staging), batch, output);
  staging.convert_input(kQuantizedWeights,
                        batch.count() * words * round_up(n, kPanelWidth) * kWordBytes,
                        prepare_word_packing(weights));
  const bool has_bias = operands.inputs.size() > kQuantizedBias;
  if (has_bias)
    staging.make_contiguous(kQuantizedBias, operands.inputs[kQuantizedBias], DType::float32);

  // The epilogue is shown operands that need no copies, in place of those that the launch lacks.
  Operands quantized{{operands.inputs[0], weights}, {output}};
  quantized.inputs.resize(kQuantizedInputs);
  const TiledProblem problem{.dtype = DType::bfloat16,
                             .groups = rows->groups(),
                             .m = output.count() / n / rows->groups(),
                             .n = n,
                             .k = words,
                             .groups_are_stacked = true,
                             .is_quantized = true};
  Epilogue epilogue(identity_program(), problem, quantized, axis_range(0, output.rank()), staging);
  KernelPtr gemm = prepare_tiled(problem, std::move(rows), std::move(epilogue));
  const size_t scratch_bytes = gemm->scratch_bytes();
  std::vector<float> constants(2 * n);  // zeros, and then ones
  std::fill_n(constants.begin() + n, n, 1);
  return staging.around(kernel_of(
      [gemm = std::move(gemm), constants = std::move(constants), has_bias,
       n](const Launch& launch) {
        auto* const data = const_cast<float*>(constants.data());
        const Address zeros{data, 0};
        const Address ones{data + n, 0};
        const Address inputs[kQuantizedInputs] = {launch.inputs[0],
                                                  launch.inputs[1],
                                                  has_bias ? launch.inputs[2] : zeros,
                                                  ones,
                                                  zeros,
                                                  ones,
                                                  zeros};
        gemm->run({inputs, launch.outputs, launch.scratch, launch.stream});
      },
      scratch_bytes));
}

}  // namespace upslope::cpu
#endif
