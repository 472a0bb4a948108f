// A convolution is a GEMM with a row for each output pixel and a column for each output channel
// (gemm/driver.h), unless its groups are small enough for another method (method.h). In float32,
// 3 x 3 filters may get Winograd's.
#include "kernels/cpu/conv/conv.h"

#include <algorithm>
#include <numeric>

#include "core/dtype.h"
#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/conv/method.h"
#include "kernels/cpu/conv/planar.h"
#include "kernels/cpu/conv/winograd.h"
#include "kernels/cpu/gemm/float_gemm.h"
#include "kernels/cpu/gemm/sparse.h"
#include "kernels/cpu/gemm/tiled_kernel.h"
#include "kernels/cpu/movement/copy_list.h"

namespace upslope::cpu {
namespace {

// From [out, in, taps...] to [group, out, taps..., in].
Layout filters_by_group(const Layout& weights, int64_t groups) {
  Layout filters = permuted_layout(weights, channels_last_order(weights.rank()));
  filters.sizes[0] /= groups;
  filters.sizes.insert(0, groups);
  filters.strides.insert(0, filters.sizes[1] * filters.strides[0]);
  return filters;
}

// Where a stride and a dilation have a common factor, some lines of the input are never read, and
// need not be copied. This returns the same convolution over a view without them, if there are any.
std::optional<std::pair<ConvProblem, Layout>> without_unread_lines(const ConvProblem& problem,
                                                                   const Layout& input) {
  const Window& given = problem.window;
  for (size_t i = 0; i + 1 < given.size.size(); ++i) {
    const int64_t step = std::gcd(std::gcd(given.strides[i], given.pads_before[i]),
                                  given.size[i] > 1 ? given.dilations[i] : 0);
    if (step == 1) continue;
    std::pair result(problem, input);
    Window& window = result.first.window;
    window.strides[i] /= step;
    window.pads_before[i] /= step;
    window.dilations[i] = ceil_div(window.dilations[i], step);
    result.second.sizes[i + 2] = ceil_div(input.sizes[i + 2], step);
    result.second.strides[i + 2] *= step;
    return result;
  }
  return std::nullopt;
}

void pack_weights(const ConvProblem& problem, const Layout& weights, int64_t groups, DType compute,
                  Staging& staging) {
  if (problem.epilogue) return staging.make_contiguous(1, weights, compute);  // packed already
  const Layout filters = filters_by_group(weights, groups);
  staging.convert_input(1, packed_bytes(filters, 1, compute), prepare_packing(filters, 1, compute));
}

// Repacks weights that have a panel for each small group, so that the groups share panels.
DerivedInput with_shared_panels(const Layout& packed, int64_t channels) {
  const int64_t groups = packed.sizes[0];
  const int64_t together = kPanelWidth / channels;
  Layout panels = packed;
  panels.sizes[0] = ceil_div(groups, together);
  panels = contiguous_layout(DType::float32, panels.sizes);
  auto copy = std::make_unique<CopyList>();
  if (groups % together != 0) copy->add_zeros(panels, 0);
  for (int64_t i = 0; i < std::min(together, groups); ++i) {
    Layout from = packed;
    from.sizes[0] = ceil_div(groups - i, together);
    from.sizes.back() = channels;
    from.strides[0] *= together;
    copy->add(0, from, i * packed.strides[0], {panels.dtype, from.sizes, panels.strides},
              i * channels);
  }
  return {1, "shared_panels_" + std::to_string(channels), panels, std::move(copy)};
}

Epilogue epilogue_of(const ConvProblem& problem, const TiledProblem& tiled,
                     const Operands& operands, Staging& staging) {
  const bool has_plain_bias = !problem.epilogue && operands.inputs.size() > 2;
  return {has_plain_bias ? identity_program() : problem.epilogue, tiled, operands,
          channels_last_order(operands.outputs[0].rank()), staging};
}

KernelPtr prepare_in_lanes(const ConvProblem& problem, const Operands& operands) {
  const Layout& output = operands.outputs[0];
  const GroupSize group = group_size(problem, operands.inputs[0], output.sizes);
  Staging staging;
  const Layout input = with_adjacent_channels(operands.inputs[0], DType::float32, staging);
  std::optional<DerivedInput> panels;
  if (!problem.epilogue || group.outputs == 1) {
    pack_weights(problem, operands.inputs[1], 1, DType::float32, staging);
  } else if (operands.is_constant(1)) {
    panels = with_shared_panels(operands.inputs[1], group.outputs);
  } else {
    DerivedInput form = with_shared_panels(operands.inputs[1], group.outputs);
    staging.convert_input(1, form.layout.bytes(), std::move(form.make));
  }
  // The phase of a transposed convolution has gaps between its lines, which the kernel can skip.
  // With no program to run, the epilogue need not know of them.
  const bool has_gaps = !problem.epilogue && output.dtype == DType::float32 &&
                        output.strides[1] == 1 && !is_channels_last(output);
  const Layout dense = channels_last(DType::float32, output.sizes);
  Operands seen = operands;
  if (has_gaps) seen.outputs[0] = dense;
  const Epilogue epilogue = epilogue_of(problem, {.dtype = DType::float32}, seen, staging);
  KernelPtr kernel = staging.around(
      prepare_depthwise(problem.window, group, input, has_gaps ? output : dense, epilogue));
  if (panels) kernel->derive(std::move(*panels));
  return kernel;
}

}  // namespace

Ints conv_order(const ConvProblem& problem, const Layout& input, const Ints& output) {
  if (const auto less = without_unread_lines(problem, input))
    return conv_order(less->first, less->second, output);
  return choose_method(problem, input, output) == ConvMethod::planar
             ? axis_range(0, input.rank())
             : channels_last_order(input.rank());
}

KernelPtr prepare_conv(const ConvProblem& problem, const Operands& operands) {
  if (const auto less = without_unread_lines(problem, operands.inputs[0])) {
    Operands viewed = operands;
    viewed.inputs[0] = less->second;
    return prepare_conv(less->first, viewed);
  }
  const Layout& output = operands.outputs[0];
  const ConvMethod method = choose_method(problem, operands.inputs[0], output.sizes);
  if (method == ConvMethod::depthwise) return prepare_in_lanes(problem, operands);

  const DType compute = compute_type(output.dtype);
  const int64_t in_channels = operands.inputs[0].sizes[1];
  const int64_t out_channels = output.sizes[1];
  const bool depthwise = is_depthwise(problem.groups, in_channels, out_channels);
  const int64_t groups = depthwise ? 1 : problem.groups;
  Staging staging;
  pack_weights(problem, operands.inputs[1], groups, compute, staging);
  if (method == ConvMethod::planar)
    return staging.around(prepare_planar(problem, operands, staging));

  TiledProblem tiled{.op = depthwise ? TileOp::depthwise : TileOp::gemm,
                     .dtype = compute,
                     .groups = groups,
                     .m = output.count() / out_channels,
                     .n = out_channels / groups,
                     .k = in_channels / problem.groups};
  Window window = problem.window;
  const bool is_merged = merges_taps(problem, in_channels);
  const Layout input =
      is_merged ? stage_with_padding(operands.inputs[0], output.sizes, window, compute, staging)
                : with_adjacent_channels(operands.inputs[0], compute, staging);
  if (is_merged) tiled.k *= std::exchange(window.size.back(), 1);
  tiled.taps = tap_count(window);
  if (problem.groups == 1)
    tiled.lines = line_window_of(window, input, output, tiled.taps * tiled.k * tiled.n);

  const Epilogue epilogue = epilogue_of(problem, tiled, operands, staging);
  const auto rows = std::make_shared<WindowRows>(input, output.sizes, window, groups, 0);
  const double share = compute == DType::float32 ? winograd_share(problem, input, output) : 1;
  if (share >= 1) {
    return staging.around(prepare_float_gemm(
        tiled, rows, epilogue, operands.is_constant(1) && !staging.converts_input(1)));
  }
  KernelPtr winograd =
      prepare_winograd(window, input, output, epilogue, prepare_tiled(tiled, rows, epilogue));
  return staging.around(skipping_zeros(tiled, rows, epilogue, std::move(winograd), share));
}

}  // namespace upslope::cpu
