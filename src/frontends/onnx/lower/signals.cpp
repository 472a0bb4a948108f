#include <numbers>

#include "core/dtype.h"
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

struct Transform {
  Dim length;
  bool is_inverse = false;
  bool is_one_sided = false;  // the spectrum has only its first half, and the signal is real
};

// A DFT along the last axis but one, as a matmul. The last axis holds the real part, and the
// imaginary part if there is one.
Tensor fourier(const Tensor& x, const Transform& transform) {
  const auto [length, is_inverse, is_one_sided] = transform;
  const Dim bins = is_one_sided ? floor_div(length, 2) + 1 : length;
  const Dim taken = min(x.dim(-2), is_inverse ? bins : length);
  const Tensor from = positions_along(taken, 0, 2);
  const Tensor steps = remainder(from * arange(is_inverse ? length : bins), size_tensor(length));
  const Tensor angles =
      cast(steps, DType::float64) * (is_inverse ? kTwoPi : -kTwoPi) / as_float64(length);
  Tensor weights = is_inverse ? 1 / as_float64(length) : Tensor(1.0);
  if (is_inverse && is_one_sided)
    weights = where(eq(remainder(2 * from, size_tensor(length)), 0), weights, 2 * weights);
  const DType compute = compute_type(x.dtype());
  const Tensor cosines = cast(cos(angles) * weights, compute);
  const Tensor sines = cast(sin(angles) * weights, compute);

  const auto part = [&](int64_t index) { return narrow(select(x, -1, index), -1, 0, taken); };
  Tensor real = matmul(part(0), cosines);
  Tensor imaginary = matmul(part(0), sines);
  if (x.size(-1) == 2) {
    real = real - matmul(part(1), sines);
    imaginary = imaginary + matmul(part(1), cosines);
  }
  return cast(is_inverse && is_one_sided ? unsqueeze(real, -1) : stack({real, imaginary}, -1),
              x.dtype());
}

Tensor dft_along(const Node& node, const Tensor& x, int64_t axis) {
  Transform transform{x.dim(axis), node.flag("inverse"), node.flag("onesided")};
  if (transform.is_inverse && transform.is_one_sided) transform.length = 2 * (transform.length - 1);
  if (node.has_input(1)) transform.length = node.count_input(1);
  return movedim(fourier(movedim(x, axis, -2), transform), -2, axis);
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
  const Tensor starts =
      positions_along(floor_div(signal.dim(1) - length, step) + 1, 0, 2) * size_tensor(step);
  Tensor frames = index_select(signal, 1, starts + arange(length));
  if (node.has_input(2)) frames = frames * unsqueeze(node.input(2), 1);
  return fourier(frames, {length, false, node.flag("onesided", true)});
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
