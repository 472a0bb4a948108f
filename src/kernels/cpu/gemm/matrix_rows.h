#pragma once

#include "kernels/cpu/gemm/row_source.h"
#include "kernels/loop_nest.h"

namespace upslope::cpu {

// The rows of a batch of matrices with any strides. A group is the rows that share one matrix of
// weights. If there is just one such matrix, the whole batch is one tall matrix of rows.
class MatrixRows final : public RowSource {
 public:
  // `weight_index` has the weights' batch axes, and a group's offset in it is what weights_of
  // returns. Both it and the input broadcast to the output's batch axes.
  MatrixRows(const Layout& input, const Layout& weight_index, const Layout& output);

  int64_t groups() const { return groups_.iterations(); }
  void find_rows(const std::byte* input, const std::byte* padding, int64_t group, int64_t first,
                 int64_t count, const std::byte** table) const override;
  int64_t weights_of(int64_t group) const override;

 private:
  // `starts` has the axes of the groups and then those of their rows. `index` has the former.
  MatrixRows(const Layout& starts, const Layout& index);

  int64_t item_;
  LoopNest groups_;
  LoopNest outer_rows_;
  LoopAxis inner_rows_;
};

// All but the last `count` axes.
Layout without_last_axes(Layout layout, int64_t count);

}  // namespace upslope::cpu
