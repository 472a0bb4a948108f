// The output is cut into tiles. For each, the input under it is copied to a patch that includes the
// padding. With a stride along the width, the columns are sorted by their remainder (their phase),
// so that neighbouring outputs always read neighbouring elements. Each tap is then just an offset.
#include "kernels/cpu/conv/planar.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "core/dtype.h"
#include "core/threads.h"
#include "kernels/cpu/conv/chunked_sum.h"
#include "kernels/cpu/conv/planar_loops.h"
#include "kernels/cpu/elementwise/elementwise.h"

namespace upslope::cpu {
namespace {

// A patch aims at this many elements, which stay in the L1 cache beside the tile.
constexpr int64_t kPatchElements = 4096;
constexpr int64_t kMaxWindowElements = 16 * 1024;
constexpr int64_t kMinColumns = 128;

struct Axis {
  int64_t inputs = 1;
  int64_t outputs = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;
  int64_t input_stride = 0;
  int64_t output_stride = 0;
  int64_t tile = 1;  // outputs in a tile

  int64_t halo() const { return (taps - 1) * dilation; }
  int64_t tiles() const { return ceil_div(outputs, tile); }
  // Cuts the outputs into nearly equal tiles, of at least about `least`.
  void cut(int64_t least, int64_t unit) {
    const int64_t count = std::max<int64_t>(outputs / std::max(least, 2 * halo() / stride), 1);
    tile = std::min(outputs, round_up(ceil_div(outputs, count), unit));
  }
};

// Of the positions first + i * step, for i below `count`, those that lie in [0, size).
std::pair<int64_t, int64_t> inside(int64_t first, int64_t step, int64_t count, int64_t size) {
  const int64_t begin = ceil_div(std::max<int64_t>(-first, 0), step);
  return {begin, std::min(count, ceil_div(std::max<int64_t>(size - first, 0), step))};
}

// A patch is [input channel][tap along the depth][phase][row][column].
class Tiling {
 public:
  Tiling(const ConvProblem& problem, const Layout& input, const Layout& output)
      : loops_(planar_loops(input.dtype)),
        item_(static_cast<int64_t>(item_size(input.dtype))),
        inputs_(input.sizes[1] / problem.groups),
        outputs_(output.sizes[1] / problem.groups),
        image_stride_(input.strides[0]),
        channel_stride_(input.strides[1]),
        output_image_stride_(output.strides[0]),
        output_channel_stride_(output.strides[1]) {
    const Window& window = problem.window;
    for (size_t i = 0; i < window.size.size(); ++i) {
      axes_[3 - window.size.size() + i] = {
          input.sizes[i + 2],  output.sizes[i + 2],   window.size[i],       window.strides[i],
          window.dilations[i], window.pads_before[i], input.strides[i + 2], output.strides[i + 2]};
    }
    auto& [depth, height, width] = axes_;
    // The phases of the taps repeat after this many.
    phases_ = std::min(width.taps, width.stride / std::gcd(width.stride, width.dilation));
    const int64_t planes = inputs_ * depth.taps * phases_;
    const int64_t min_rows = std::min(height.outputs, 2 * height.taps) * height.stride;
    width.cut(std::max(kMinColumns, kPatchElements / 2 / (planes * min_rows)), kPanelWidth);
    pitch_ = round_up(width.tile + width.halo() / width.stride, kPanelWidth);
    height.cut(
        std::max<int64_t>(kPatchElements / 2 / (planes * pitch_ * height.stride), kSharedRows),
        kSharedRows);
    plane_ = ((height.tile - 1) * height.stride + height.halo() + 1) * pitch_;
    patch_bytes_ = (planes * plane_ + kPanelWidth) * item_;

    for (int64_t slice = 0; slice < inputs_ * depth.taps; ++slice) {
      for (int64_t y = 0; y < height.taps; ++y) {
        for (int64_t x = 0; x < width.taps; ++x) {
          offsets_.push_back((slice * phases_ + x % phases_) * plane_ +
                             y * height.dilation * pitch_ + x * width.dilation / width.stride);
        }
      }
    }
  }

  const PlanarLoops& loops() const { return loops_; }
  int64_t patch_bytes() const { return patch_bytes_; }
  int64_t filter_size() const { return std::ssize(offsets_); }
  int64_t tile_size() const { return axes_[1].tile * axes_[2].tile * outputs_; }
  int64_t tiles_in_image() const { return axes_[0].outputs * axes_[1].tiles() * axes_[2].tiles(); }

  // Fills the patch of a group's tile. `pixels` is the whole output.
  PlanarTile load(const std::byte* input, std::byte* pixels, int64_t image, int64_t group,
                  int64_t index, std::byte* patch) const {
    const auto& [depth, height, width] = axes_;
    const int64_t x = index % width.tiles() * width.tile;
    const int64_t y = index / width.tiles() % height.tiles() * height.tile;
    const int64_t z = index / width.tiles() / height.tiles();
    const int64_t top = y * height.stride - height.pad;
    const auto [first_row, end_row] = inside(top, 1, plane_ / pitch_, height.inputs);
    std::fill_n(patch, patch_bytes_, std::byte{});
    for (int64_t phase = 0; phase < phases_ && first_row < end_row; ++phase) {
      const int64_t left = x * width.stride - width.pad + phase * width.dilation % width.stride;
      const auto [first, end] = inside(left, width.stride, pitch_, width.inputs);
      const int64_t corner = image * image_stride_ + (top + first_row) * height.input_stride +
                             (left + first * width.stride) * width.input_stride;
      for (int64_t tap = 0; tap < depth.taps && first < end; ++tap) {
        const int64_t layer = z * depth.stride + tap * depth.dilation - depth.pad;
        for (int64_t k = 0; k < inputs_ && layer >= 0 && layer < depth.inputs; ++k) {
          const int64_t from =
              corner + (group * inputs_ + k) * channel_stride_ + layer * depth.input_stride;
          const int64_t to =
              ((k * depth.taps + tap) * phases_ + phase) * plane_ + first_row * pitch_ + first;
          loops_.copy({const_cast<std::byte*>(input) + from * item_, height.input_stride,
                       width.stride * width.input_stride},
                      {patch + to * item_, pitch_, 1}, end_row - first_row, end - first);
        }
      }
    }
    const int64_t start = image * output_image_stride_ + group * outputs_ * output_channel_stride_ +
                          z * depth.output_stride + y * height.output_stride + x;
    return {.patch = patch,
            .patch_row_stride = height.stride * pitch_,
            .offsets = offsets_,
            .taps = depth.taps * height.taps * width.taps,
            .taps_across = width.taps,
            .taps_down = height.stride == height.dilation ? height.taps : 0,
            .rows = std::min(height.tile, height.outputs - y),
            .columns = std::min(width.tile, width.outputs - x),
            .pixels = pixels + start * item_,
            .row_stride = height.output_stride,
            .channel_stride = output_channel_stride_,
            .channels = outputs_};
  }

 private:
  const PlanarLoops& loops_;
  int64_t item_;
  int64_t inputs_;  // channels in a group
  int64_t outputs_;
  int64_t image_stride_;
  int64_t channel_stride_;
  int64_t output_image_stride_;
  int64_t output_channel_stride_;
  std::array<Axis, 3> axes_;  // depth, height, width
  int64_t phases_;
  int64_t pitch_;  // elements in a row of the patch
  int64_t plane_;  // and in all the rows of one phase
  int64_t patch_bytes_;
  std::vector<int64_t> offsets_;
};

Layout with_adjacent_columns(const Layout& input, DType compute, Staging& staging) {
  if (input.dtype == compute && input.strides.back() == 1) return input;
  return staging.copy_input(0, input, contiguous_layout(compute, input.sizes));
}

}  // namespace

bool can_be_planar(const ConvProblem& problem, const Layout& input, const Ints& output) {
  if (output[1] >= kPanelWidth * problem.groups || input.count() == 0) return false;
  const Window& window = problem.window;
  int64_t elements = input.sizes[1] / problem.groups;
  for (size_t i = 0; i < window.size.size() && elements <= kMaxWindowElements; ++i) {
    const int64_t halo = (window.size[i] - 1) * window.dilations[i];
    // A patch that is nearly all padding would cost more to clear than to convolve.
    if (halo > 4 * input.sizes[i + 2] + 32) return false;
    elements *= halo + window.strides[i];
  }
  return elements <= kMaxWindowElements;
}

KernelPtr prepare_planar(const ConvProblem& problem, const Operands& operands, Staging& staging) {
  const Layouts& inputs = operands.inputs;
  const Layout& output = operands.outputs[0];
  const DType compute = compute_type(output.dtype);
  const bool has_bias = inputs.size() > 2;
  if (has_bias) staging.make_contiguous(2, inputs[2], compute);
  Layout result = contiguous_layout(compute, output.sizes);
  if (problem.epilogue && !problem.epilogue->is_identity()) {
    Layouts arguments{result};
    arguments.append(inputs.begin() + 3, inputs.end());
    staging.convert_output(
        0, result.bytes(),
        std::make_unique<ElementwiseKernel>(problem.epilogue, compute, arguments, output), 3);
  } else if (output.dtype == compute && output.strides.back() == 1) {
    result = output;
  } else {
    staging.copy_output(0, output, result);
  }

  Tiling tiling(problem, with_adjacent_columns(inputs[0], compute, staging), result);
  const auto item = static_cast<int64_t>(item_size(compute));
  const int64_t groups = problem.groups;
  const int64_t channels = output.sizes[1] / groups;
  const int64_t groups_in_panel =
      is_depthwise(groups, inputs[0].sizes[1], output.sizes[1]) ? kPanelWidth : 1;
  const int64_t tiles = output.sizes[0] * groups * tiling.tiles_in_image();
  const int64_t per_task = ceil_div(8 * kTaskElements, tiling.tile_size() * tiling.filter_size());
  const size_t scratch_bytes = max_threads() * tiling.patch_bytes();
  const auto run = [=, tiling = std::move(tiling)](const Launch& launch) {
    parallel_for(ceil_div(tiles, per_task), [&](int64_t task, int slot) {
      for (int64_t i = task * per_task; i < std::min(tiles, (task + 1) * per_task); ++i) {
        const auto [plane, index] = std::div(i, tiling.tiles_in_image());
        const auto [image, group] = std::div(plane, groups);
        const auto [panel, lane] = std::div(group, groups_in_panel);
        tiling.loops().convolve(
            tiling.load(launch.inputs[0].host(), launch.outputs[0].host(), image, group, index,
                        launch.scratch.host() + slot * tiling.patch_bytes()),
            launch.inputs[1].host() + (panel * tiling.filter_size() * kPanelWidth + lane) * item,
            has_bias ? launch.inputs[2].host() + group * channels * item : nullptr);
      }
    });
  };
  return kernel_of(run, scratch_bytes);
}

KernelPtr prepare_planar_gradient(const ConvProblem& problem, const Operands& operands) {
  const Layout& gradient = operands.inputs[1];
  const Layout& output = operands.outputs[0];
  const DType compute = compute_type(output.dtype);
  Staging staging;
  staging.make_contiguous(1, gradient, compute);
  staging.make_output_dense(0, output, compute, axis_range(0, output.rank()));
  const Tiling tiling(problem, with_adjacent_columns(operands.inputs[0], compute, staging),
                      contiguous_layout(compute, gradient.sizes));
  const int64_t group_bytes =
      output.count() / problem.groups * static_cast<int64_t>(item_size(compute));
  const auto add = [=](const Launch& launch, const Chunk& chunk) {
    std::byte* const sums = chunk.sums + chunk.block * group_bytes;
    std::fill_n(sums, group_bytes, std::byte{});
    for (int64_t term = chunk.begin; term < chunk.end; ++term) {
      const auto [image, index] = std::div(term, tiling.tiles_in_image());
      tiling.loops().add_gradient(tiling.load(launch.inputs[0].host(), launch.inputs[1].host(),
                                              image, chunk.block, index, chunk.scratch),
                                  sums);
    }
  };
  return staging.around(prepare_chunked_sum({.dtype = compute,
                                             .elements = output.count(),
                                             .blocks = problem.groups,
                                             .terms = gradient.sizes[0] * tiling.tiles_in_image(),
                                             .scratch_bytes = tiling.patch_bytes(),
                                             .sum_chunk = add}));
}

}  // namespace upslope::cpu
