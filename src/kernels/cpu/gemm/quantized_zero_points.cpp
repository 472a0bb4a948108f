#include "kernels/cpu/gemm/quantized_zero_points.h"

#include <algorithm>

#include "core/threads.h"
#include "kernels/cpu/gemm/quantized_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/quantized_zero_points.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

// Adds each row's bytes from `first` on, as far as they fill whole vectors of at most `Bytes`.
// Returns where it stopped.
template <int Bytes>
HWY_INLINE int64_t add_vectors(const std::byte* const* table, int64_t rows, int64_t taps,
                               int64_t first, int64_t length, uint32_t* sums) {
  const hn::CappedTag<uint8_t, Bytes> tag;
  const hn::Rebind<uint32_t, decltype(tag)> widened;
  const auto step = static_cast<int64_t>(hn::Lanes(tag));
  const int64_t end = length - (length - first) % step;
  for (int64_t row = 0; row < rows && first < end; ++row) {
    const auto add_up = [&](auto wide, const auto& widen) HWY_ATTR {
      auto total = hn::Zero(wide);
      for (int64_t tap = 0; tap < taps; ++tap) {
        const auto* x = reinterpret_cast<const uint8_t*>(table[tap * rows + row]);
        for (int64_t i = first; i < end; i += step)
          total = hn::Add(total, widen(hn::LoadU(tag, x + i)));
      }
      sums[row] += hn::GetLane(hn::SumOfLanes(wide, total));
    };
    if constexpr (hn::MaxLanes(tag) >= 8) {
      add_up(hn::Repartition<uint64_t, decltype(tag)>(),
             [](auto bytes) HWY_ATTR { return hn::SumsOf8(bytes); });
    } else {
      add_up(widened, [&](auto bytes) HWY_ATTR { return hn::PromoteTo(widened, bytes); });
    }
  }
  return end;
}

}  // namespace

// `table` is [tap][row], and each entry points at `length` bytes, which are whole words.
void add_rows(const std::byte* const* table, int64_t rows, int64_t taps, int64_t length,
              uint32_t* sums) {
  int64_t done = add_vectors<64>(table, rows, taps, 0, length, sums);
  done = add_vectors<16>(table, rows, taps, done, length, sums);
  done = add_vectors<8>(table, rows, taps, done, length, sums);
  add_vectors<kWordBytes>(table, rows, taps, done, length, sums);
}

void widen_panel(const int32_t* words, int64_t taps, const int32_t* zero_points, int32_t* out) {
  for (int64_t i = 0; i < taps * kPanelWidth; i += kLanes<int32_t>) {
    const Vector<int32_t> weights = hn::ShiftRight<24>(hn::ShiftLeft<24>(load(words + i)));
    store(hn::Sub(weights, load(zero_points + i % kPanelWidth)), out + i);
  }
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(add_rows);
HWY_EXPORT(widen_panel);

KernelPtr with_row_sums(const TiledProblem& problem, const WindowRows& rows, KernelPtr gemm) {
  const MicrokernelSet& kernels =
      quantized_microkernels(problem.op, problem.dtype, problem.int16_products);
  TiledProblem one_column = problem;
  one_column.n = 1;
  const Blocks blocks(one_column, kernels);
  const int64_t length = problem.k * kWordBytes;
  const auto start = static_cast<uint32_t>(-kernels.input_shift * problem.taps * length);

  // The scratch holds the sums. After them come a pixel of padding and a table of row pointers for
  // each thread, which the GEMM's own scratch then replaces.
  const int64_t sums_bytes = round_up(problem.groups * problem.m * kWordBytes, kAlignment);
  const int64_t padding_bytes = round_up(problem.padding_bytes, kAlignment);
  const size_t scratch_bytes =
      sums_bytes +
      std::max<size_t>(padding_bytes + max_threads() * blocks.table_bytes(), gemm->scratch_bytes());
  const auto sum_rows = [=](const Launch& launch) {
    const Address padding = launch.scratch + sums_bytes;
    std::fill_n(padding.host(), padding_bytes, *launch.inputs[kQuantizedXZero].host());
    const ThreadLimit limit(blocks.thread_limit());
    parallel_for(blocks.count(), [&](int64_t task, int slot) {
      const Block block = blocks.at(task);
      const auto** table =
          (padding + (padding_bytes + slot * blocks.table_bytes())).host<const std::byte*>();
      rows.find_rows(launch.inputs[0].host(), padding.host(), block.group, block.row, block.m,
                     table);
      uint32_t* sums = launch.scratch.host<uint32_t>() + block.group * problem.m + block.row;
      std::fill_n(sums, block.m, start);
      HWY_DYNAMIC_DISPATCH(add_rows)(table, block.m, problem.taps, length, sums);
    });
  };
  return kernel_of(
      [=, gemm = std::move(gemm)](const Launch& launch) {
        sum_rows(launch);
        Addresses inputs(launch.inputs.begin(), launch.inputs.end());
        inputs.push_back(launch.scratch);
        gemm->run({inputs, launch.outputs, launch.scratch + sums_bytes, launch.stream});
      },
      scratch_bytes);
}

KernelPtr prepare_filter_widening(const Layout& filters, const Ints& zero_points) {
  const int64_t panels = filters.sizes[1];
  const int64_t words = filters.count() / panels / kWordBytes;  // in a panel
  std::vector<int32_t> padded(zero_points.begin(), zero_points.end());
  padded.resize(panels * kPanelWidth);
  return kernel_of([=](const Launch& launch) {
    const auto widen = HWY_DYNAMIC_DISPATCH(widen_panel);
    for (int64_t panel = 0; panel < panels; ++panel) {
      widen(launch.inputs[0].host<int32_t>() + panel * words, words / kPanelWidth,
            &padded[panel * kPanelWidth], launch.outputs[0].host<int32_t>() + panel * words);
    }
  });
}

}  // namespace upslope::cpu
#endif
