// The layers with a sliding window that upslope/ops.h does not offer. `axes` is the number of
// spatial ones.
#pragma once

#include "upslope/ops.h"

namespace upslope {

// Where each maximum lies in its flattened channel. `maxima` is the result of the same pool.
Tensor max_pool_indices(int64_t axes, const Tensor& x, const Tensor& maxima,
                        const Ints& kernel_size, const MaxPoolOptions& options);
Tensor adaptive_max_pool_indices(int64_t axes, const Tensor& x, const Shape& output_size);

// An average pool that divides each window's sum by `divisor`.
Tensor avg_pool_with_divisor(int64_t axes, const Tensor& x, const Ints& kernel_size,
                             const AvgPoolOptions& options, int64_t divisor);

/// Puts the results of a max pool back where they came from, with zeros elsewhere.
///
/// `indices` are those that the pool gave with `return_indices`, and the other arguments are the
/// pool's. Since several sizes pool to the same one, `output_size` may say which it was.
Tensor max_unpool(int64_t axes, const Tensor& x, const Tensor& indices, const Ints& kernel_size,
                  const MaxPoolOptions& options, const std::optional<Shape>& output_size);

struct PatchOptions {
  Ints dilation{1};
  Ints padding{0};
  Ints stride{1};
};
/// Copies each window of an image into a column, also called im2col.
///
/// `[batch, channels, height, width]` gives `[batch, channels * window elements, windows]`, and the
/// batch axis may be left out. The other arguments are as in `conv2d`.
Tensor unfold_patches(const Tensor& x, const Ints& kernel_size, const PatchOptions& options);
/// Puts columns back as the windows of an image of `output_size`, also called col2im.
///
/// The input has the shape that `unfold` gives for such an image. Where windows overlap, they add
/// up.
Tensor fold_patches(const Tensor& x, const Shape& output_size, const Ints& kernel_size,
                    const PatchOptions& options);

}  // namespace upslope
