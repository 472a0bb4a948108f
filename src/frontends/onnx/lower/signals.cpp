#include "ops/signals.h"

#include <bit>
#include <numbers>

#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

constexpr double kTwoPi = 2 * std::numbers::pi;

Tensor as_float64(Dim size) { return cast(size_tensor(size), DType::float64); }

// The generalised cosine window: level - first * cos(a) + second * cos(2a).
Tensor cosine_window(const Node& node, double level, double first, double second) {
  const Dim size = node.count_input(0);
  const Tensor angles = arange(size, DType::float64) * kTwoPi /
                        as_float64(node.flag("periodic", true) ? size : size - 1);
  return cast(level - first * cos(angles) + second * cos(angles * 2),
              node.dtype("output_datatype", DType::float32));
}

Tensor dft_along(const Node& node, const Tensor& x, int64_t axis) {
  const bool is_inverse = node.flag("inverse");
  const bool is_one_sided = node.flag("onesided");
  Dim length = is_inverse && is_one_sided ? 2 * (x.dim(axis) - 1) : x.dim(axis);
  if (node.has_input(1)) length = node.count_input(1);
  return movedim(dft(movedim(x, axis, -2), length, is_inverse, is_one_sided), -2, axis);
}

Tensor lower_dft(const Node& node) {
  const Tensor x = node.input(0);
  if (node.is_known(2)) {
    return dft_along(node, x,
                     node.has_input(2) ? product(node.sizes_input(2)).number()
                                       : node.integer("axis", node.opset() < 20 ? 1 : -2));
  }
  const Tensor axis = flatten(node.input(2));
  const Tensor result = dft_along(node, split_axis(around_axis(x, axis), 2, {-1, x.dim(-1)}), 1);
  Shape shape = x.shape();
  shape.back() = result.dim(-1);
  return reshape(result, read_sizes(where(axes_mask(axis, x.rank()), size_tensor(result.dim(1)),
                                          sizes_tensor(shape))));
}

Tensor lower_stft(const Node& node) {
  const Tensor signal = node.input(0).rank() == 2 ? unsqueeze(node.input(0), 2) : node.input(0);
  const Dim step = node.count_input(1);
  const Dim length = node.has_input(2) ? node.input(2).dim(0) : node.count_input(3);
  const Tensor y = stft(signal, node.optional_input(2), length, step, node.flag("onesided", true));
  // PyTorch's export of atan2 gives -pi for pi, and NaN for 0, where an imaginary part is exactly
  // 0. Vocoders take phases that way, and work in ONNX Runtime only because its rounding errors
  // leave no exact zeros, unless the length is a power of 2. An offset far below those errors does
  // the same.
  const bool needs_offset = y.dtype() == DType::float32 && length.is_number() &&
                            !std::has_single_bit(static_cast<uint64_t>(length.number()));
  return needs_offset ? y + tensor<float>({0, 1e-30F}) : y;
}

// Triangles whose corners are whole bins, evenly spaced in mels.
Tensor lower_mel_matrix(const Node& node) {
  const auto number = [&](size_t index) { return cast(node.scalar_input(index), DType::float64); };
  const auto to_mels = [&](size_t index) { return log1p(number(index) / 700); };
  const Dim bands = node.count_input(0);
  const Tensor mels =
      arange(bands + 2, DType::float64) * (to_mels(4) - to_mels(3)) / (number(0) + 2) + to_mels(3);
  const Tensor corners = floor((number(1) + 1) * 700 * expm1(mels) / number(2));
  const Tensor bins = positions_along(floor_div(node.count_input(1), 2) + 1, 0, 2);
  const Tensor peaks = narrow(corners, 0, 1, bands);
  const Tensor feet =
      where(lt(bins, peaks), narrow(corners, 0, 0, bands), narrow(corners, 0, 2, bands));
  const Tensor heights = where(eq(feet, peaks), 0, relu((bins - feet) / (peaks - feet)));
  return cast(where(eq(bins, peaks), 1, heights), node.dtype("output_datatype", DType::float32));
}

}  // namespace

void add_signal_lowerings(Lowerings& table) {
  table["BlackmanWindow"] =
      one_output([](const Node& node) { return cosine_window(node, 0.42, 0.5, 0.08); });
  table["DFT"] = one_output(lower_dft);
  table["HammingWindow"] = one_output([](const Node& node) {
    const double level = node.opset() < 29 ? 25.0 / 46 : 0.54;
    return cosine_window(node, node.real("alpha", level), node.real("beta", 1 - level), 0);
  });
  table["HannWindow"] =
      one_output([](const Node& node) { return cosine_window(node, 0.5, 0.5, 0); });
  table["MelWeightMatrix"] = one_output(lower_mel_matrix);
  table["STFT"] = one_output(lower_stft);
}

}  // namespace upslope::onnx
