#include "kernels/cpu/gemm/bfloat16_matmul.h"

#include <algorithm>
#include <cstring>

#include "core/threads.h"
#include "kernels/cpu/gemm/matrix_rows.h"
#include "kernels/cpu/gemm/weight_source.h"
#include "kernels/cpu/movement/copy_list.h"
#include "kernels/cpu/movement/staging.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/bfloat16_matmul.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/gemm/tiles-inl.h"
#include "kernels/cpu/simd/dot_products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3

// Of a TileOutput it knows only `out`, which is of bfloat16, and a `base` that is a float32 bias.
template <int Rows, int Vectors>
void multiply_words(const TileInput& first, const TileOutput& top) {
  TileInput input = first;
  TileOutput output = top;
  const auto last = hn::FirstN(Tag<float>(), top.columns - (Vectors - 1) * kLanes<float>);
  const auto all = hn::FirstN(Tag<float>(), kLanes<float>);
  for (int64_t tile = 0; tile < first.tiles; ++tile, input.rows += Rows, output.move_down(Rows)) {
    prefetch_tile<Rows, Vectors * kLanes<float> * 2, true>(output.out, output.out_stride);
    Accumulators<float, Rows, Vectors> sums(0);
    sums.template multiply<int32_t>(
        input, input.kc,
        [](Vector<float> sum, const int32_t* x, int64_t, const Int32s* weights) HWY_ATTR {
          int32_t word = 0;
          std::memcpy(&word, reinterpret_cast<const std::byte*>(x), sizeof(word));
          return NativeBf16Dot::add(sum, splat(word), *weights);
        });
    sums.for_each([&](Vector<float> sum, int row, int64_t column) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
      const auto inside = column == (Vectors - 1) * kLanes<float> ? last : all;
      if (output.base != nullptr)
        sum =
            hn::Add(sum, hn::MaskedLoad(inside, Tag<float>(), at<float>(output.base, 0) + column));
      __m256i rounded;
      asm("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(sum.raw));
      _mm256_mask_storeu_epi16(output.out + row * output.out_stride + column * 2, inside.raw,
                               rounded);
    });
  }
}

const MicrokernelSet* find_word_microkernels() {
  static constexpr MicrokernelSet kSet = make_set<float, MicrokernelSet::kMaxRows>(
      []<int Rows, int Vectors>() -> Microkernel { return &multiply_words<Rows, Vectors>; });
  static const bool is_present = NativeBf16Dot::is_present();
  return is_present ? &kSet : nullptr;
}

#else

const MicrokernelSet* find_word_microkernels() { return nullptr; }

#endif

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
HWY_EXPORT(find_word_microkernels);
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

class BFloat16Kernel final : public Kernel {
 public:
  BFloat16Kernel(const TiledProblem& problem, MatrixRows rows)
      : problem_(problem),
        rows_(std::move(rows)),
        kernels_(*HWY_DYNAMIC_DISPATCH(find_word_microkernels)()),
        blocks_(problem, kernels_) {}

  size_t scratch_bytes() const override { return max_threads() * blocks_.table_bytes(); }

  void run(const Launch& launch) const override {
    const ThreadLimit limit(blocks_.thread_limit());
    parallel_for(blocks_.count(), [&](int64_t task, int slot) {
      const Block block = blocks_.at(task);
      const auto** table = (launch.scratch + slot * blocks_.table_bytes()).host<const std::byte*>();
      rows_.find_rows(launch.inputs[0].host(), nullptr, block.group, block.row, block.m, table);
      const int64_t words = problem_.k * round_up(problem_.n, kPanelWidth);
      const PackedWeights weights(
          launch.inputs[1].host() + rows_.weights_of(block.group) * words * sizeof(uint32_t), 1,
          problem_.k, sizeof(uint32_t));
      const TileColumn tiles(kernels_, block.m);
      for (int64_t done = 0; done < block.n; done += kernels_.nr) {
        const int64_t column = block.column + done;
        TileOutput output{
            .out = launch.outputs[0].host() + (block.out_row * problem_.n + column) * 2,
            .out_stride = problem_.n * 2,
            .base = launch.inputs.size() > 2 ? launch.inputs[2].host() + column * sizeof(float)
                                             : nullptr,
            .columns = std::min(kernels_.nr, block.n - done)};
        TileInput input{.rows = table,
                        .taps = 1,
                        .kc = problem_.k,
                        .weights = weights.locate({}, column, output.columns)};
        input.prefetch = input.weights.data;  // the microkernel always prefetches something
        tiles.run(0, tiles.count(), input, output);
      }
    });
  }

 private:
  TiledProblem problem_;
  MatrixRows rows_;
  const MicrokernelSet& kernels_;
  Blocks blocks_;
};

}  // namespace

bool has_bfloat16_products() { return HWY_DYNAMIC_DISPATCH(find_word_microkernels)() != nullptr; }

KernelPtr prepare_bfloat16_matmul(const Operands& operands) {
  const Layout& output = operands.outputs[0];
  const Layout& weights = operands.inputs[1];
  const int64_t n = output.sizes.back();
  const int64_t words = ceil_div(operands.inputs[0].sizes.back(), 2);
  const Layout batch = contiguous_layout(weights.dtype, without_last_axes(weights, 2).sizes);

  Staging staging;
  MatrixRows rows(with_whole_words(operands.inputs[0], staging), batch, output);
  staging.convert_input(1, batch.count() * words * round_up(n, kPanelWidth) * sizeof(uint32_t),
                        prepare_word_packing(weights));
  if (operands.inputs.size() > 2) staging.make_contiguous(2, operands.inputs[2], DType::float32);
  if (!output.is_contiguous())
    staging.copy_output(0, output, contiguous_layout(output.dtype, output.sizes));
  const TiledProblem problem{.groups = rows.groups(),
                             .m = output.count() / n / rows.groups(),
                             .n = n,
                             .k = words,
                             .groups_are_stacked = true};
  return staging.around(std::make_unique<BFloat16Kernel>(problem, std::move(rows)));
}

}  // namespace upslope::cpu
#endif
