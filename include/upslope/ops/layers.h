/// @file
/// The layers of a neural network, as functions with the arguments of PyTorch's nn.functional.
///
/// Options are filled by name, as in `conv2d(x, weight, bias, {.stride = {2}, .padding = {1}})`.
/// A list such as a stride has an entry for each spatial axis, or one entry for all of them.
#pragma once

#include <optional>
#include <string>

#include "upslope/tensor.h"

namespace upslope {

// Matrix products and tables

/// The matrix product of two tensors.
///
/// The last two axes hold the matrices, and the axes before them broadcast: `[b, m, k]` times
/// `[k, n]` gives `[b, m, n]`. A vector counts as a row on the left or a column on the right, and
/// that axis is dropped from the result.
Tensor matmul(const Tensor& a, const Tensor& b);
/// A fully connected layer: the input times the transposed weight, plus an optional bias.
///
/// The input is `[..., in]`, the weight `[out, in]`, the bias `[out]` and the result `[..., out]`.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});
/// Looks up a row of the matrix `weight` for each index.
///
/// The result has the shape of the indices, and then the width of a row. A negative index is an
/// error. The row `padding_idx`, if there is one, is read like any other but gets no gradient.
Tensor embedding(const Tensor& indices, const Tensor& weight,
                 std::optional<int64_t> padding_idx = {});

/// The options of scaled_dot_product_attention().
struct DotProductAttentionOptions {
  Tensor attn_mask;             ///< Bools that keep a score where true, or floats to add to it.
  double dropout_p = 0;         ///< The probability that an attention weight is dropped.
  bool is_causal = false;       ///< Whether query i sees only the keys up to i.
  std::optional<double> scale;  ///< The factor of the scores; by default 1 / sqrt(width).
};
/// Attention: for each query, an average of the values, weighted by the softmax of its scaled dot
/// products with the keys.
///
/// `query` is `[..., L, d]`, `key` `[..., S, d]`, `value` `[..., S, e]` and the result
/// `[..., L, e]`. The leading axes broadcast.
///
/// - `attn_mask` broadcasts to `[..., L, S]`. A bool one keeps the scores where it is true, and a
///   floating one is added to them. A query that is left no key gives zeros.
/// - `dropout_p` is the probability that a weight is dropped. Leave it 0 outside training.
/// - `is_causal` lets query i see only the keys up to i. It can be combined with a mask.
/// - `scale` multiplies the dot products. By default it is `1 / sqrt(d)`.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const DotProductAttentionOptions& options = {});

// Convolution

/// The options of conv1d(), conv2d() and conv3d().
struct ConvOptions {
  Ints stride{1};             ///< The step from one window to the next.
  Ints padding{0};            ///< How many zeros are added at both ends of each spatial axis.
  Ints dilation{1};           ///< The step between the elements that one window reads.
  int64_t groups = 1;         ///< Into how many independent groups the channels are split.
  bool same_padding = false;  ///< In place of `padding`: pad so that the size is kept.
};
/// A convolution layer: slides filters over the input's 1, 2 or 3 spatial axes, as the name says,
/// and adds an optional bias to each output channel.
///
/// The input is `[batch, in, spatial...]`, and the batch axis may be left out. `weight` is
/// `[out, in / groups, window...]`. As in other frameworks, the filters are not flipped.
///
/// - `stride` is the step from one window to the next.
/// - `padding` adds zeros at both ends of each spatial axis. "Same" padding adds as many as keep
///   the size, with an odd one at the end, and needs a stride of 1.
/// - `dilation` is the step between the elements that one window reads.
/// - `groups` splits the channels into independent groups. One for each channel is depthwise.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {});
/// @copydoc conv1d
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {});
/// @copydoc conv1d
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {});

/// The options of conv_transpose1d(), conv_transpose2d() and conv_transpose3d().
struct ConvTransposeOptions {
  Ints stride{1};          ///< How far apart neighbouring inputs land in the result.
  Ints padding{0};         ///< How many elements are cut off both ends of each spatial axis.
  Ints output_padding{0};  ///< How many elements are added at the end of each spatial axis.
  int64_t groups = 1;      ///< Into how many independent groups the channels are split.
  Ints dilation{1};        ///< The step between the elements that one filter writes.
};
/// A transposed convolution layer, which upsamples: each input element adds a scaled copy of the
/// filters to the result. It works on 1, 2 or 3 spatial axes, as the name says.
///
/// The input is `[batch, in, spatial...]`, and the batch axis may be left out. `weight` is
/// `[in, out / groups, window...]`. An axis of size n comes out with the size
/// `(n - 1) * stride + (window - 1) * dilation + 1 - 2 * padding + output_padding`.
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
/// @copydoc conv_transpose1d
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
/// @copydoc conv_transpose1d
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});

// Pooling

/// The options of max_pool1d(), max_pool2d() and max_pool3d().
struct MaxPoolOptions {
  Ints stride;             ///< The step from one window to the next; if empty, the window's size.
  Ints padding{0};         ///< How far the windows reach beyond both ends of each spatial axis.
  Ints dilation{1};        ///< The step between the elements that one window reads.
  bool ceil_mode = false;  ///< Whether a last window that hangs over the end counts.
};
/// The maximum of each window of `kernel_size`, over 1, 2 or 3 spatial axes, as the name says.
///
/// The input is `[batch, channels, spatial...]`, and the batch axis may be left out. `stride` is
/// the window's size by default. `padding` never wins, and may be at most half of the window.
/// `ceil_mode` keeps a last window that hangs over the end. The first of a tie gets the gradient.
Tensor max_pool1d(const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options = {});
/// @copydoc max_pool1d
Tensor max_pool2d(const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options = {});
/// @copydoc max_pool1d
Tensor max_pool3d(const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options = {});

/// The options of avg_pool1d(), avg_pool2d() and avg_pool3d().
struct AvgPoolOptions {
  Ints stride;             ///< The step from one window to the next; if empty, the window's size.
  Ints padding{0};         ///< How many zeros are added at both ends of each spatial axis.
  bool ceil_mode = false;  ///< Whether a last window that hangs over the end counts.
  bool count_include_pad = true;  ///< Whether the zeros of the padding count in the mean.
};
/// The mean of each window of `kernel_size`, over 1, 2 or 3 spatial axes, as the name says.
///
/// The input is `[batch, channels, spatial...]`, and the batch axis may be left out. `stride` is
/// the window's size by default. `padding` adds zeros, at most half a window of them, which count
/// in the mean unless `count_include_pad` is false. `ceil_mode` keeps a last window that hangs over
/// the end.
Tensor avg_pool1d(const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options = {});
/// @copydoc avg_pool1d
Tensor avg_pool2d(const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options = {});
/// @copydoc avg_pool1d
Tensor avg_pool3d(const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options = {});

/// Average pooling that gives the spatial axes the sizes `output_size`, whatever the input's are.
///
/// The input is `[batch, channels, spatial...]` with 1, 2 or 3 spatial axes, as the name says, and
/// the batch axis may be left out. Windows overlap where the sizes do not divide. A size of 1 is
/// global pooling.
Tensor adaptive_avg_pool1d(const Tensor& x, const Shape& output_size);
/// @copydoc adaptive_avg_pool1d
Tensor adaptive_avg_pool2d(const Tensor& x, const Shape& output_size);
/// @copydoc adaptive_avg_pool1d
Tensor adaptive_avg_pool3d(const Tensor& x, const Shape& output_size);

/// Max pooling that gives the spatial axes the sizes `output_size`, whatever the input's are.
///
/// The input is `[batch, channels, spatial...]` with 1, 2 or 3 spatial axes, as the name says, and
/// the batch axis may be left out. Windows overlap where the sizes do not divide. The first of a
/// tie gets the gradient.
Tensor adaptive_max_pool1d(const Tensor& x, const Shape& output_size);
/// @copydoc adaptive_max_pool1d
Tensor adaptive_max_pool2d(const Tensor& x, const Shape& output_size);
/// @copydoc adaptive_max_pool1d
Tensor adaptive_max_pool3d(const Tensor& x, const Shape& output_size);

// Normalisation

/// The options of batch_norm().
struct BatchNormOptions {
  Tensor weight;          ///< A factor for each channel; may be undefined.
  Tensor bias;            ///< An offset for each channel; may be undefined.
  bool training = false;  ///< Whether to use the batch's statistics and update the running ones.
  double momentum = 0.1;  ///< The batch's share in that update.
  double eps = 1e-5;      ///< What is added to the variance.
};
/// Batch normalisation: `(x - mean) / sqrt(variance + eps) * weight + bias`, with statistics and
/// optional parameters for each channel, which is axis 1.
///
/// Outside `training` the statistics are `running_mean` and `running_var`. In training they are the
/// batch's own, and the running ones, which may then be left out, are updated in place: each moves
/// by the share `momentum` toward the batch's mean or sample variance.
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const BatchNormOptions& options = {});
/// Layer normalisation: `(x - mean) / sqrt(variance + eps) * weight + bias`, with the statistics
/// taken over the last axes.
///
/// The given shape must be that of those axes, and of the optional `weight` and `bias`.
Tensor layer_norm(const Tensor& x, const Shape& shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);
/// Group normalisation: as `layer_norm`, over each of `num_groups` groups of a sample's channels.
///
/// The input is `[batch, channels, ...]`. The optional `weight` and `bias` have an entry for each
/// channel. With a group for each channel, this is instance normalisation.
Tensor group_norm(const Tensor& x, int64_t num_groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);
/// RMS normalisation: `x / sqrt(mean(x * x) + eps) * weight`, with the mean taken over the last
/// axes.
///
/// The given shape must be that of those axes. `weight` is optional. By default `eps` is 2^-52 for
/// float64 and 2^-23 for the other types.
Tensor rms_norm(const Tensor& x, const Shape& shape, const Tensor& weight = {},
                std::optional<double> eps = {});

// Losses

/// The options of cross_entropy().
struct CrossEntropyOptions {
  Tensor weight;                   ///< A factor for each class; may be undefined.
  int64_t ignore_index = -100;     ///< The target that marks a position to leave out.
  std::string reduction = "mean";  ///< "mean", "sum" or "none".
  double label_smoothing = 0;      ///< The share of the target that is spread over all classes.
};
/// The cross-entropy loss of a classifier, from its raw scores (logits).
///
/// The classes lie along axis 1 of the scores, or are their only axis. `target` holds class
/// indices, in the scores' shape without that axis, or else probabilities, in the scores' shape.
///
/// - `weight` has a factor for each class. With indices, the mean divides by the sum of the
///   targets' factors.
/// - Positions whose target is `ignore_index` are left out.
/// - `reduction` is "mean", "sum", or "none" for the loss at each position.
/// - `label_smoothing`, from 0 to 1, is the share of the target that is spread over all classes.
Tensor cross_entropy(const Tensor& scores, const Tensor& target,
                     const CrossEntropyOptions& options = {});

}  // namespace upslope
