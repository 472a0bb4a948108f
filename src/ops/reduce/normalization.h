// The internals of the norms. batch_norm(), layer_norm(), group_norm() and rms_norm() themselves
// are declared in upslope/ops.h.
#pragma once

#include "ops/dispatch/call.h"
#include "upslope/ops/layers.h"

namespace upslope {

// Inputs: x, a weight and a bias. Attributes: axes, epsilon.
extern const Op kLayerNormOp;
// The same, and it also gives the mean and the variance, which have no gradient.
extern const Op kNormalizeOp;
// Over the last axis. Inputs: x, and a vector of weights. Attribute: epsilon. Only the compiler
// makes it, so it has no gradient.
extern const Op kRmsNormOp;

// Batch norm as at inference. The last four tensors have an entry for each channel (axis 1).
Tensor batch_norm_with(const Tensor& x, const Tensor& weight, const Tensor& bias,
                       const Tensor& mean, const Tensor& variance, double epsilon);

// For those two operators and their gradient: the sorted `axes`, and Op::output_order.
Ints normalized_axes(const Attrs& attrs, int64_t rank);
Ints normalize_order(std::span<const Layout> inputs, const Ints& sizes, const Attrs& attrs);

// Whether an operand that is broadcast to `rank` axes has a size other than 1 on any of `axes`.
bool varies_along(const Tensor& operand, const Ints& axes, int64_t rank);

// The mean and 1 / sqrt(variance + epsilon); with the axes kept, in x's compute type.
std::pair<Tensor, Tensor> normalizing_moments(const Tensor& x, const Ints& axes, double epsilon);

// These are the public norms with the freedom that ONNX needs: any axes, and a weight and a bias
// that are undefined or anything that broadcasts to x.
Tensor layer_norm_over(const Tensor& x, const Ints& axes, const Tensor& weight, const Tensor& bias,
                       double epsilon);
Tensor rms_norm_over(const Tensor& x, const Ints& axes, const Tensor& weight, double epsilon,
                     DType result);

// group_norm(), whose weight and bias may also have one entry for each group.
Tensor normalize_groups(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias,
                        double epsilon);

/// Instance normalisation: as `batch_norm`, but each channel of each sample has its own statistics.
///
/// The input is `[batch, channels, spatial...]`. The optional running statistics move by the share
/// `momentum` toward the mean of the samples' own. If `use_input_stats` is false, they are used
/// instead, and not updated.
Tensor instance_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                     const BatchNormOptions& options);

}  // namespace upslope
