#include "kernels/cpu/gemm/weight_source.h"

#include "kernels/cpu/movement/tile_copy.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kMinTilesToCopy = 8;

}  // namespace

WeightStrip RowMajorWeights::locate(const KBlock& k_block, int64_t column, int64_t) const {
  const auto item = static_cast<int64_t>(item_size(dtype_));
  return {.data = data_ + k_block.k * k_stride_ + column * item, .k_stride = k_stride_};
}

WeightStrip RowMajorWeights::load(const KBlock& k_block, int64_t column, int64_t columns,
                                  int64_t tiles) {
  const WeightStrip stored = locate(k_block, column, columns);
  if (tiles < kMinTilesToCopy) return stored;
  const auto item = static_cast<int64_t>(item_size(dtype_));
  tile_copy(dtype_, dtype_)({const_cast<std::byte*>(stored.data), k_stride_ / item, 1},
                            {buffer_, columns, 1}, k_block.kc, columns);
  return {.data = buffer_, .k_stride = columns * item};
}

}  // namespace upslope::cpu
