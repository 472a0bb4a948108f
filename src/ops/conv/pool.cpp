#include "ops/conv/pool.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/cpu/conv/pool.h"
#include "kernels/gpu/kernels.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

TensorTypes pool_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const auto& [dtype, x] = inputs[0];
  const auto& kind = attrs.get<std::string>("kind");
  if (kind != "max" && kind != "sum") fail("pool: the kind '{}' is unknown", kind);
  if (dtype == DType::int64 || dtype == DType::uint64) {
    fail("{}_pool: is not defined on {}; cast to a narrower or a floating type", kind, dtype);
  }
  check_sizes(attrs.integers("window"));
  return {{dtype, windowed_shape(kind + "_pool", x, attrs.get<Shape>("window"), sliding_of(attrs),
                                 attrs.integer("ceil_mode") != 0)}};
}

KernelPtr pool_kernel(const Operands& operands, const Attrs& attrs) {
  const auto prepare = operands.gpu != nullptr ? gpu::prepare_pool : cpu::prepare_pool;
  return prepare(attrs.get<std::string>("kind") == "max" ? Pooling::max : Pooling::sum,
                 window_of(attrs.integers("window"), attrs), operands);
}

Tensor pool(const std::string& kind, const Tensor& x, const Ints& window, const Sliding& sliding,
            bool ceil_mode) {
  Attrs attrs = to_attrs(sliding);
  attrs.set("kind", kind);
  attrs.set("window", to_shape(window));
  attrs.set("ceil_mode", int64_t{ceil_mode ? 1 : 0});
  return call_one(kPoolOp, {x}, attrs);
}

// How many elements each window of `sums` counts: the same pooling, of an image of ones.
Tensor window_counts(const Tensor& x, const Tensor& sums, const Ints& window, Sliding sliding,
                     bool ceil_mode, bool counts_padding) {
  Shape image = x.shape();
  Shape wanted = sums.shape();
  image[0] = image[1] = wanted[0] = wanted[1] = 1;
  for (size_t i = 0; counts_padding && i < window.size(); ++i) {
    image[i + 2] = image[i + 2] + std::exchange(sliding.pads_before[i], 0) +
                   std::exchange(sliding.pads_after[i], 0);
  }
  const Tensor counts = pool("sum", repeated(1, image, sums.dtype()), window, sliding, ceil_mode);
  const Tensor cropped = crop(counts, Shape(x.rank(), 0), wanted);
  Device* const gpu = find_gpu({&x, 1});
  return gpu != nullptr ? to_device(cropped, *gpu) : cropped;
}

}  // namespace

const Op kPoolOp{
    .name = "pool",
    .shape_rule = pool_rule,
    .kernel = pool_kernel,
    .output_order = [](std::span<const Layout> inputs, const Ints&,
                       const Attrs&) { return cpu::pool_order(inputs[0]); },
    .label = [](const Attrs& attrs) { return attrs.get<std::string>("kind") + "_pool"; },
    .has_gpu_kernel = true,
};
static const OpRegistration kRegistration{&kPoolOp};

Tensor max_pool(const Tensor& x, const Ints& window, const Sliding& sliding, bool ceil_mode) {
  return pool("max", x, window, sliding, ceil_mode);
}

Tensor sum_pool(const Tensor& x, const Ints& window, const Sliding& sliding, bool ceil_mode) {
  return pool("sum", x, window, sliding, ceil_mode);
}

Tensor avg_pool(const Tensor& x, const Ints& window, const Sliding& sliding, bool ceil_mode,
                bool counts_padding) {
  const DType dtype = floating_type(x.dtype());
  const Tensor sums = pool("sum", cast(x, compute_type(dtype)), window, sliding, ceil_mode);
  const Shape no_pads(window.size(), 0);
  const bool is_unpadded = sliding.pads_before == no_pads && sliding.pads_after == no_pads;
  const Tensor counts = !ceil_mode && (counts_padding || is_unpadded)
                            ? Tensor(product(to_shape(window)).number())
                            : window_counts(x, sums, window, sliding, ceil_mode, counts_padding);
  return cast(sums / counts, dtype);
}

}  // namespace upslope
