// The operators that ONNX called experimental, and dropped in opset 10. Old converters wrote them,
// and ONNX Runtime still runs them.
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "ops/creation.h"

namespace upslope::onnx {
namespace {

// The border is left, top, right and bottom. A `scale` gives the height and the width instead of
// the last two.
Tensor lower_crop(const Node& node) {
  Tensor x = node.input(0);
  const Ints border = node.integers("border");
  const Ints sizes = node.integers("scale", Ints{});
  if (x.rank() != 4 || border.size() != 4 || (!sizes.empty() && sizes.size() != 2))
    fail("the border {} and the scale {} do not fit the input {}", border, sizes, x.shape());
  for (int64_t i = 0; i < 2; ++i) {
    const int64_t before = border[1 - i];
    const Dim length = sizes.empty() ? x.dim(2 + i) - before - border[3 - i] : Dim(sizes[i]);
    if (before < 0 || border[3 - i] < 0 || surely_less(length, 0) ||
        surely_less(x.dim(2 + i), before + length))
      fail("the border {} and the scale {} reach outside the input {}", border, sizes, x.shape());
    x = narrow(x, 2 + i, before, length);
  }
  return x;
}

Tensor lower_image_scaler(const Node& node) {
  const Tensor x = node.input(0);
  if (x.rank() != 4) fail("the input {} must have 4 axes", x.shape());
  Tensor scaled = x * node.real("scale", 1);
  if (!node.has("bias")) return scaled;
  const Tensor bias = tensor(node.reals("bias"));
  if (surely_differ(bias.dim(0), x.dim(1)))
    fail("the bias has {} entries, but the input has {} channels", bias.dim(0), x.dim(1));
  return scaled + along_axis(cast(bias, x.dtype()), 1, 4);
}

}  // namespace

void add_experimental_lowerings(Lowerings& table) {
  for (const char* name : {"Affine", "ParametricSoftplus", "ScaledTanh"})
    table[name] = one_output([name](const Node& node) { return lower_activation(node, name); });
  table["Crop"] = one_output(lower_crop);
  table["DynamicSlice"] =
      moving([](const Node& node, const Tensor& x) { return lower_slice(node, x, 1); });
  table["ImageScaler"] = one_output(lower_image_scaler);
  table["Scale"] =
      one_output([](const Node& node) { return node.input(0) * node.real("scale", 1); });
}

}  // namespace upslope::onnx
