#include "kernels/cpu/conv/chunked_sum.h"

#include <algorithm>

#include "core/threads.h"
#include "kernels/cpu/elementwise/elementwise.h"

namespace upslope::cpu {
namespace {

// The terms are split until there are this many tasks. The number is fixed so that the order of the
// sums does not depend on the threads.
constexpr int64_t kMinTasks = 16;

template <typename T>
void add_chunks(T* total, const T* others, int64_t count, int64_t elements) {
  parallel_for(count == 0 ? 0 : ceil_div(elements, kTaskElements), [&](int64_t task, int) {
    const int64_t end = std::min(elements, (task + 1) * kTaskElements);
    for (const T* sums = others; sums < others + count * elements; sums += elements) {
      for (int64_t i = task * kTaskElements; i < end; ++i) total[i] += sums[i];
    }
  });
}

}  // namespace

KernelPtr prepare_chunked_sum(ChunkedSum sum) {
  const int64_t chunks = std::min(sum.terms, ceil_div(kMinTasks, sum.blocks));
  const int64_t bytes = sum.elements * static_cast<int64_t>(item_size(sum.dtype));
  const int64_t slot_bytes = round_up(sum.scratch_bytes, kAlignment);
  auto run = [=, sum = std::move(sum)](const Launch& launch) {
    const Address total = launch.outputs[0];
    const Address others = launch.scratch + max_threads() * slot_bytes;
    parallel_for(chunks * sum.blocks, [&](int64_t task, int slot) {
      const int64_t chunk = task / sum.blocks;
      sum.sum_chunk(launch, {.block = task % sum.blocks,
                             .begin = sum.terms * chunk / chunks,
                             .end = sum.terms * (chunk + 1) / chunks,
                             .sums = (chunk == 0 ? total : others + (chunk - 1) * bytes).host(),
                             .scratch = (launch.scratch + slot * slot_bytes).host()});
    });
    if (sum.dtype == DType::float32) {
      add_chunks(total.host<float>(), others.host<float>(), chunks - 1, sum.elements);
    } else {
      add_chunks(total.host<double>(), others.host<double>(), chunks - 1, sum.elements);
    }
  };
  return kernel_of(std::move(run), max_threads() * slot_bytes + (chunks - 1) * bytes);
}

}  // namespace upslope::cpu
