// What is built on embedding(), which is declared in upslope/ops.h.
#pragma once

#include "ops/movement/movement.h"

namespace upslope {

// The write that scales each row at `indices` down to a `norm_type`-norm of at most `max_norm`.
Scatter limit_row_norms(const Tensor& indices, const Tensor& weight, double max_norm,
                        double norm_type);

// embedding(). With `scale_grad_by_freq`, each row's gradient is the mean over its uses.
Tensor look_up_rows(const Tensor& indices, const Tensor& weight, std::optional<int64_t> padding_idx,
                    bool scale_grad_by_freq);

struct EmbeddingBagOptions {
  Tensor offsets;  // undefined for a matrix of indices
  std::string mode = "mean";
  Tensor per_sample_weights;  // may be undefined
  bool include_last_offset = false;
  std::optional<int64_t> padding_idx;
  bool scale_grad_by_freq = false;
};
/// The "sum", "mean" or "max" of the rows of `weight` for each bag of indices, as `[bags, width]`.
///
/// The input is a matrix with a bag in each row, or a vector in which the bags start at `offsets`.
/// An empty bag gives zeros.
///
/// - `per_sample_weights`, in the input's shape, multiplies each row before a "sum".
/// - With `include_last_offset`, the last offset is where the last bag ends.
/// - Indices that equal `padding_idx` are left out.
Tensor embedding_bag(const Tensor& indices, const Tensor& weight,
                     const EmbeddingBagOptions& options);

}  // namespace upslope
