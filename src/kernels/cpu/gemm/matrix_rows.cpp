#include "kernels/cpu/gemm/matrix_rows.h"

#include <algorithm>

namespace upslope::cpu {

Layout without_last_axes(Layout layout, int64_t count) {
  layout.sizes.resize(layout.sizes.size() - count);
  layout.strides.resize(layout.sizes.size());
  return layout;
}

MatrixRows::MatrixRows(const Layout& input, const Layout& weight_index, const Layout& output)
    : MatrixRows(broadcast_layout(without_last_axes(input, 1), without_last_axes(output, 1).sizes),
                 weight_index.count() == 1
                     ? Layout{}
                     : broadcast_layout(weight_index, without_last_axes(output, 2).sizes)) {}

MatrixRows::MatrixRows(const Layout& starts, const Layout& index)
    : item_(static_cast<int64_t>(item_size(starts.dtype))),
      groups_(Layouts{starts, index}, axis_range(0, index.rank())),
      outer_rows_({&starts, 1}, axis_range(index.rank(), starts.rank())),
      inner_rows_(outer_rows_.take_innermost()) {}

void MatrixRows::find_rows(const std::byte* input, const std::byte*, int64_t group, int64_t first,
                           int64_t count, const std::byte** table) const {
  int64_t group_offsets[2] = {};
  groups_.add_offsets(group, group_offsets);
  const int64_t step = inner_rows_.strides[0] * item_;
  for (int64_t done = 0; done < count;) {
    const auto [outer, row] = std::div(first + done, inner_rows_.size);
    int64_t offset = group_offsets[0];
    outer_rows_.add_offsets(outer, &offset);
    const std::byte* const start = input + offset * item_ + row * step;
    const int64_t run = std::min(count - done, inner_rows_.size - row);
    for (int64_t i = 0; i < run; ++i) table[done + i] = start + i * step;
    done += run;
  }
}

int64_t MatrixRows::weights_of(int64_t group) const {
  int64_t offsets[2] = {};
  groups_.add_offsets(group, offsets);
  return offsets[1];
}

}  // namespace upslope::cpu
