// Where the GEMM driver gets B, the weights. driver.h shows the packed layout.
#pragma once

#include "kernels/cpu/gemm/blocks.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// A range of K: the kc elements from `k` on, in each of `taps` taps from `tap` on. It is either
// whole taps or a part of one, so it is one run of a panel's rows.
struct KBlock {
  int64_t tap;
  int64_t taps;
  int64_t k;
  int64_t kc;
};

// One matrix B. A source serves one thread, since it may have a buffer.
class WeightSource {
 public:
  // Where the strip is stored, so that it can be prefetched.
  virtual WeightStrip locate(const KBlock& k_block, int64_t column, int64_t columns) const = 0;
  // The strip as the microkernels read it, either in place or in the source's buffer. It is valid
  // until the next call. `tiles` is how many tiles will read it, and so whether a copy pays.
  virtual WeightStrip load(const KBlock& k_block, int64_t column, int64_t columns,
                           int64_t tiles) = 0;

 protected:
  ~WeightSource() = default;
};

// Packed panels, read in place. The matrix may have more rows than the GEMM uses.
class PackedWeights final : public WeightSource {
 public:
  // A panel has taps x k rows of kPanelWidth entries, each of `entry_bytes`.
  PackedWeights(const std::byte* data, int64_t taps, int64_t k, int64_t entry_bytes)
      : data_(data),
        k_(k),
        entry_bytes_(entry_bytes),
        panel_bytes_(taps * k * kPanelWidth * entry_bytes) {}

  WeightStrip locate(const KBlock& k_block, int64_t column, int64_t columns) const override {
    const int64_t row = k_block.tap * k_ + k_block.k;
    return {.data = data_ + column / kPanelWidth * panel_bytes_ +
                    (row * kPanelWidth + column % kPanelWidth) * entry_bytes_,
            .panels = ceil_div(columns, kPanelWidth),
            .panel_stride = panel_bytes_,
            .k_stride = kPanelWidth * entry_bytes_};
  }
  WeightStrip load(const KBlock& k_block, int64_t column, int64_t columns, int64_t) override {
    return locate(k_block, column, columns);
  }

 private:
  const std::byte* data_;
  int64_t k_;
  int64_t entry_bytes_;
  int64_t panel_bytes_;
};

// A row-major matrix, for TileOp::strided_gemm. Its rows lie apart and so use the cache
// badly; a strip that many tiles will read is first copied into a dense buffer.
class RowMajorWeights final : public WeightSource {
 public:
  RowMajorWeights(const std::byte* data, int64_t k_stride, DType dtype = DType::float32)
      : data_(data), k_stride_(k_stride), dtype_(dtype) {}

  WeightStrip locate(const KBlock& k_block, int64_t column, int64_t columns) const override;
  WeightStrip load(const KBlock& k_block, int64_t column, int64_t columns, int64_t tiles) override;

 private:
  const std::byte* data_;
  int64_t k_stride_;  // bytes
  DType dtype_;
  // A strip of float64 has half as many columns.
  alignas(kAlignment) std::byte buffer_[kStridedKc * kBlockColumns * sizeof(float)];
};

}  // namespace upslope::cpu
