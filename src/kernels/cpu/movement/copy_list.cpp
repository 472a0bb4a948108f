#include "kernels/cpu/movement/copy_list.h"

#include <algorithm>

#include "kernels/problems.h"

namespace upslope::cpu {
namespace {

int64_t in_bytes(int64_t elements, DType dtype) {
  return elements * static_cast<int64_t>(item_size(dtype));
}

Layout packed_layout(const Layout& from, int64_t channel_axis, DType dtype) {
  Ints sizes = from.sizes;
  sizes[channel_axis] = ceil_div(sizes[channel_axis], kPanelWidth);
  sizes.push_back(kPanelWidth);
  return contiguous_layout(dtype, sizes);
}

// Whether the output is the bytes of small inputs, one after another.
bool joins_small_runs(const Operands& operands, int64_t axis) {
  const Layout& output = operands.outputs[0];
  return output.is_contiguous() &&
         std::ranges::all_of(std::span(output.sizes).first(axis),
                             [](int64_t size) { return size == 1; }) &&
         std::ranges::all_of(operands.inputs, [](const Layout& input) {
           return input.count() <= kTaskElements && input.is_contiguous();
         });
}

// For such inputs, as in a batch of samples, preparing a strided copy costs more than copying.
KernelPtr prepare_joined_runs(const Layouts& inputs) {
  std::vector<size_t> lengths;
  for (const Layout& input : inputs) lengths.push_back(input.bytes());
  return kernel_of([lengths = std::move(lengths)](const Launch& launch) {
    std::byte* end = launch.outputs[0].host();
    for (size_t i = 0; i < lengths.size(); ++i)
      end = std::copy_n(launch.inputs[i].host(), lengths[i], end);
  });
}

}  // namespace

void CopyList::add(size_t input, const Layout& from, int64_t from_offset, const Layout& to,
                   int64_t to_offset) {
  if (to.count() == 0) return;
  pieces_.push_back({input, in_bytes(from_offset, from.dtype), in_bytes(to_offset, to.dtype),
                     make_copy(from, to)});
}

void CopyList::add_zeros(const Layout& to, int64_t to_offset) {
  if (to.count() == 0) return;
  pieces_.push_back(
      {std::nullopt, 0, in_bytes(to_offset, to.dtype), make_copy({to.dtype, {}, {}}, to)});
}

void CopyList::run(const Launch& launch) const {
  int64_t zero = 0;
  for (const Piece& piece : pieces_) {
    const Address from =
        piece.input ? launch.inputs[*piece.input] + piece.from_bytes : Address{&zero, 0};
    piece.copy.run({&from, 1}, launch.outputs[0] + piece.to_bytes);
  }
}

KernelPtr prepare_concat(const Operands& operands, int64_t axis) {
  if (joins_small_runs(operands, axis)) return prepare_joined_runs(operands.inputs);
  auto list = std::make_unique<CopyList>();
  const Layout& output = operands.outputs[0];
  int64_t position = 0;
  for (size_t index = 0; index < operands.inputs.size(); ++index) {
    const Layout& input = operands.inputs[index];
    list->add(index, input, 0, {output.dtype, input.sizes, output.strides},
              position * output.strides[axis]);
    position += input.sizes[axis];
  }
  return list;
}

KernelPtr prepare_insert(const Operands& operands, const Ints& starts, const Ints& steps) {
  const Layout& output = operands.outputs[0];
  Layout region{output.dtype, operands.inputs[1].sizes, output.strides};
  int64_t offset = 0;
  for (int64_t axis = 0; axis < output.rank() && region.count() > 0; ++axis) {
    offset += starts[axis] * output.strides[axis];
    if (region.sizes[axis] > 1) region.strides[axis] *= steps[axis];
  }
  auto list = std::make_unique<CopyList>();
  list->add(0, operands.inputs[0], 0, output, 0);
  list->add(1, operands.inputs[1], 0, region, offset);
  return list;
}

size_t packed_bytes(const Layout& from, int64_t channel_axis, DType dtype) {
  return packed_layout(from, channel_axis, dtype).bytes();
}

KernelPtr prepare_packing(const Layout& from, int64_t channel_axis, DType dtype) {
  const int64_t channel_stride = from.strides[channel_axis];
  const int64_t whole_panels = from.sizes[channel_axis] / kPanelWidth;
  const int64_t rest = from.sizes[channel_axis] % kPanelWidth;
  Layout target = packed_layout(from, channel_axis, dtype);
  Layout source = from;
  source.strides[channel_axis] *= kPanelWidth;
  source.strides.push_back(channel_stride);

  auto list = std::make_unique<CopyList>();
  const auto add_panels = [&](int64_t first, int64_t count, int64_t width) {
    target.sizes[channel_axis] = count;
    target.sizes.back() = width;
    source.sizes = target.sizes;
    list->add(0, source, first * source.strides[channel_axis], target,
              first * target.strides[channel_axis]);
  };
  add_panels(0, whole_panels, kPanelWidth);
  if (rest > 0) {
    add_panels(whole_panels, 1, rest);
    target.sizes.back() = kPanelWidth - rest;
    list->add_zeros(target, whole_panels * target.strides[channel_axis] + rest);
  }
  return list;
}

}  // namespace upslope::cpu
