#include "ops/movement/movement.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "kernels/cpu/movement/copy_list.h"
#include "kernels/cpu/movement/indexing.h"
#include "kernels/gpu/kernels.h"
#include "ops/creation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/views.h"
#include "ops/selection/strided.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

void check_same_dtype(std::string_view op, const TensorType& a, const TensorType& b) {
  if (a.dtype != b.dtype) fail("{}: the types {} and {} differ", op, a.dtype, b.dtype);
}

TensorTypes concat_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  TensorType result = inputs[0];
  const int64_t axis = wrap_axis("cat", attrs.integer("axis"), result.rank());
  for (const TensorType& part : inputs.subspan(1)) {
    check_same_dtype("cat", result, part);
    bool fits = part.rank() == result.rank();
    for (int64_t i = 0; fits && i < part.rank(); ++i) {
      fits = i == axis || !surely_differ(part.shape[i], result.shape[i]);
      if (i != axis && part.shape[i].is_number()) result.shape[i] = part.shape[i];
    }
    if (!fits) {
      fail("cat: cannot join {} and {} along axis {}: the other sizes must be equal",
           inputs[0].shape, part.shape, axis);
    }
    result.shape[axis] = result.shape[axis] + part.shape[axis];
  }
  return {result};
}

Ints follow_largest(std::span<const Layout> inputs, const Ints&, const Attrs&) {
  return axis_order(*std::ranges::max_element(inputs, {}, &Layout::count));
}

KernelPtr concat_kernel(const Operands& operands, const Attrs& attrs) {
  const auto prepare = operands.gpu != nullptr ? gpu::prepare_concat : cpu::prepare_concat;
  return prepare(operands, wrap_axis("cat", attrs.integer("axis"), operands.outputs[0].rank()));
}

TensorTypes insert_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  check_same_dtype("insert", inputs[0], inputs[1]);
  check_region("insert", inputs[0].shape, attrs.get<Shape>("starts"), inputs[1].shape,
               attrs.get<Shape>("steps"));
  return {inputs[0]};
}

// The result follows the base, unless that is one broadcast value, as in padding; then the patch.
Ints insert_order(std::span<const Layout> inputs, const Ints&, const Attrs&) {
  return axis_order(inputs[std::ranges::count(inputs[0].strides, 0) > 0 ? 1 : 0]);
}

KernelPtr insert_kernel(const Operands& operands, const Attrs& attrs) {
  const auto prepare = operands.gpu != nullptr ? gpu::prepare_insert : cpu::prepare_insert;
  return prepare(operands, attrs.integers("starts"), attrs.integers("steps"));
}

Shape gathered_shape(const TensorType& source, std::span<const TensorType> indices) {
  if (std::ssize(indices) > source.rank()) {
    fail("index: {} indices are too many for the shape {}", indices.size(), source.shape);
  }
  Shape shape;
  for (const TensorType& index : indices) {
    if (index.dtype != DType::int64) fail("index: indices must be integers, not {}", index.dtype);
    shape = broadcast_shapes("index", shape, index.shape);
  }
  shape.append(source.shape.begin() + indices.size(), source.shape.end());
  return shape;
}

TensorTypes gather_rule(std::span<const TensorType> inputs, const Attrs&) {
  return {{inputs[0].dtype, gathered_shape(inputs[0], inputs.subspan(1))}};
}

TensorTypes scatter_rule(std::span<const TensorType> inputs, const Attrs&) {
  check_same_dtype("scatter", inputs[0], inputs[1]);
  const Shape places = gathered_shape(inputs[0], inputs.subspan(2));
  if (!may_be_equal(places, inputs[1].shape)) {
    fail("scatter: cannot write {} values to {} places", inputs[1].shape, places);
  }
  return {inputs[0]};
}

// An order of axes, after `added` new ones have replaced the axes 0 to `removed` - 1. They go where
// the outermost of those was.
Ints replace_leading_axes(const Ints& order, int64_t removed, int64_t added) {
  Ints result = removed == 0 ? axis_range(0, added) : Ints{};
  bool are_added = removed == 0;
  for (const int64_t axis : order) {
    if (axis >= removed) {
      result.push_back(axis - removed + added);
    } else if (!std::exchange(are_added, true)) {
      for (int64_t next = 0; next < added; ++next) result.push_back(next);
    }
  }
  return result;
}

// The result follows the source, with the indices' axes in place of the outermost indexed one.
Ints gather_order(std::span<const Layout> inputs, const Ints& sizes, const Attrs&) {
  const int64_t indexed = std::ssize(inputs) - 1;
  const int64_t leading = std::ssize(sizes) - (inputs[0].rank() - indexed);
  return replace_leading_axes(axis_order(inputs[0]), indexed, leading);
}

// The result follows the source, unless that is broadcast, as the zeros of a gather's gradient are.
// It then follows the values, which undoes gather_order.
Ints scatter_order(std::span<const Layout> inputs, const Ints&, const Attrs&) {
  if (!inputs[0].repeats_elements()) return axis_order(inputs[0]);
  const int64_t indexed = std::ssize(inputs) - 2;
  const int64_t leading = inputs[1].rank() - (inputs[0].rank() - indexed);
  return replace_leading_axes(axis_order(inputs[1]), leading, indexed);
}

Combine combine_of(const Attrs& attrs) {
  const int64_t number = attrs.integer("accumulate");
  if (number < 0 || number > static_cast<int64_t>(Combine::max))
    fail("scatter: the mode {} is unknown", number);
  return static_cast<Combine>(number);
}

const Program& combining_program(Combine combine) {
  constexpr ScalarOp kOps[] = {ScalarOp::add, ScalarOp::mul, ScalarOp::minimum, ScalarOp::maximum};
  return combine == Combine::replace ? *identity_program()
                                     : *program_of(kOps[static_cast<size_t>(combine) - 1]);
}

KernelPtr gather_kernel(const Operands& operands, const Attrs&) {
  return operands.gpu != nullptr ? gpu::prepare_gather(operands) : cpu::prepare_gather(operands);
}

KernelPtr scatter_kernel(const Operands& operands, const Attrs& attrs) {
  const Combine combine = combine_of(attrs);
  return operands.gpu != nullptr ? gpu::prepare_scatter(operands, combining_program(combine))
                                 : cpu::prepare_scatter(operands, combine);
}

TensorTypes bitcast_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const DType dtype = attrs.get<DType>("dtype");
  if (item_size(dtype) != item_size(inputs[0].dtype) || dtype == DType::boolean) {
    fail("bitcast: reading {} as {} is not supported", inputs[0].dtype, dtype);
  }
  return {{dtype, inputs[0].shape}};
}

KernelPtr bitcast_kernel(const Operands& operands, const Attrs&) {
  Layout bits = operands.inputs[0];
  bits.dtype = operands.outputs[0].dtype;
  return std::make_unique<cpu::ElementwiseKernel>(cpu::make_copy(bits, operands.outputs[0]));
}

const Op kBitcastOp{.name = "bitcast", .shape_rule = bitcast_rule, .kernel = bitcast_kernel};

void append_indices(Tensors& inputs, TensorSpan indices) {
  for (const Tensor& index : indices) {
    inputs.push_back(is_integer(index.dtype()) ? cast(index, DType::int64) : index);
  }
}

}  // namespace

const Op kConcatOp{
    .name = "concat",
    .max_inputs = SIZE_MAX,
    .shape_rule = concat_rule,
    .kernel = concat_kernel,
    .output_order = follow_largest,
    .has_gpu_kernel = true,
};

const Op kInsertOp{
    .name = "insert",
    .min_inputs = 2,
    .shape_rule = insert_rule,
    .kernel = insert_kernel,
    .output_order = insert_order,
    .has_gpu_kernel = true,
};

const Op kGatherOp{
    .name = "gather",
    .min_inputs = 2,
    .max_inputs = SIZE_MAX,
    .shape_rule = gather_rule,
    .kernel = gather_kernel,
    .output_order = gather_order,
    .has_gpu_kernel = true,
    .weights_input = 0,
};

const Op kScatterOp{
    .name = "scatter",
    .min_inputs = 3,
    .max_inputs = SIZE_MAX,
    .shape_rule = scatter_rule,
    .kernel = scatter_kernel,
    .output_order = scatter_order,
    .has_gpu_kernel = true,
    .can_overwrite = [](const Attrs&, size_t input, size_t) { return input == 0; },
};

static const OpRegistration kRegistration{&kConcatOp, &kInsertOp, &kGatherOp, &kScatterOp,
                                          &kBitcastOp};

Tensor bitcast(const Tensor& x, DType dtype) {
  return call_one(kBitcastOp, {x}, {{"dtype", dtype}});
}

Tensor cat(const std::vector<Tensor>& parts, int64_t axis) {
  if (parts.empty()) fail("cat: needs at least one tensor");
  const DType dtype = result_type(parts);
  Tensors inputs;
  for (const Tensor& part : parts) inputs.push_back(cast(part, dtype));
  return call_one(kConcatOp, inputs, {{"axis", wrap_axis("cat", axis, parts[0].rank())}});
}

Tensor stack(const std::vector<Tensor>& parts, int64_t axis) {
  if (parts.empty()) fail("stack: needs at least one tensor");
  const Shape shape = parts[0].shape();
  for (const Tensor& part : parts) {
    if (!may_be_equal(part.shape(), shape))
      fail("stack: the shapes {} and {} differ", shape, part.shape());
  }
  axis = wrap_axis("stack", axis, parts[0].rank() + 1);
  // One view of the result costs less than a view of each part.
  if (axis < parts[0].rank() && tracer() == nullptr && jit_tracer() == nullptr &&
      !is_recorded(parts) && std::ranges::all_of(parts, &Tensor::is_contiguous)) {
    return alias_of(
        split_axis(contiguous(cat(parts, axis)), axis, {std::ssize(parts), shape[axis]}));
  }
  std::vector<Tensor> slabs = parts;
  for (Tensor& slab : slabs) slab = unsqueeze(slab, axis);
  return cat(slabs, axis);
}

Tensor insert(const Tensor& base, const Tensor& patch, const Shape& starts, const Shape& steps) {
  return call_one(kInsertOp, {base, patch}, {{"starts", starts}, {"steps", steps}});
}

Tensor pad(const Tensor& x, const Shape& before, const Shape& after, const Tensor& value) {
  Shape cut;
  Shape kept;
  Shape starts;
  Shape padded;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    cut.push_back(max(0 - before[axis], 0));
    const Dim removed = cut.back() - min(after[axis], 0);
    kept.push_back(removed == 0 ? x.dim(axis) : max(x.dim(axis) - removed, 0));
    starts.push_back(max(before[axis], 0));
    padded.push_back(x.dim(axis) + before[axis] + after[axis]);
  }
  Tensor inside = kept == x.shape() ? x : crop(x, cut, kept);
  if (kept == padded) return inside;
  return insert(expand(cast(value, x.dtype()), padded), inside, starts, Shape(x.rank(), 1));
}

Tensor gather_slices(const Tensor& source, TensorSpan indices) {
  Tensors inputs{source};
  append_indices(inputs, indices);
  return call_one(kGatherOp, inputs);
}

Scatter::Scatter(const Tensor& source, TensorSpan indices, const Tensor& values, Combine combine)
    : inputs{source, values}, combine(combine) {
  append_indices(inputs, indices);
  TensorTypes index_types;
  for (const Tensor& index : std::span(inputs).subspan(2)) index_types.push_back(type_of(index));
  inputs[1] = expand(cast(values, source.dtype()), gathered_shape(type_of(source), index_types));
}

Tensor scatter_slices(const Tensor& source, TensorSpan indices, const Tensor& values,
                      Combine combine) {
  return Scatter(source, indices, values, combine).result();
}

Tensors element_indices(const Tensor& x, int64_t axis, const Tensor& indices) {
  if (indices.rank() != x.rank()) {
    fail("gather: the indices {} must have as many axes as the input {}", indices.shape(),
         x.shape());
  }
  axis = wrap_axis("gather", axis, x.rank());
  Tensors positions;
  for (int64_t other = 0; other < x.rank(); ++other) {
    positions.push_back(other == axis ? indices
                                      : positions_along(indices.dim(other), other, x.rank()));
  }
  return positions;
}

Tensor gather(const Tensor& x, int64_t axis, const Tensor& indices) {
  if (x.rank() + indices.rank() < 2)
    return reshape(gather(flatten(x), axis, flatten(indices)), indices.shape());
  return gather_slices(x, element_indices(x, axis, indices));
}

Tensor flip(const Tensor& x, int64_t axis) { return slice(x, axis, {}, {}, -1); }

Tensor split_axis(const Tensor& x, int64_t axis, const Shape& sizes) {
  axis = wrap_axis("unflatten", axis, x.rank());
  const Shape whole = x.shape();
  Shape shape(whole.begin(), whole.begin() + axis);
  for (const Dim size : sizes) {
    // With one size of -1, the product of the others is minus the product of them all.
    shape.push_back(size == -1 ? floor_div(whole[axis], 0 - product(sizes)) : size);
  }
  shape.append(whole.begin() + axis + 1, whole.end());
  return reshape(x, shape);
}

Tensor repeat_each(const Tensor& x, int64_t axis, Dim times) {
  if (times == 1) return x;
  axis = wrap_axis("repeat_interleave", axis, x.rank());
  Shape shape = x.shape();
  shape.insert(axis + 1, times);
  return flatten(expand(unsqueeze(x, axis + 1), shape), axis, axis + 1);
}

Tensor pad_axis(const Tensor& x, int64_t axis, Dim before, Dim after, const Tensor& value) {
  Shape befores(x.rank(), 0);
  Shape afters(x.rank(), 0);
  axis = wrap_axis("pad", axis, x.rank());
  befores[axis] = before;
  afters[axis] = after;
  return pad(x, befores, afters, value);
}

Tensor index_select(const Tensor& x, int64_t axis, const Tensor& indices) {
  axis = wrap_axis("index_select", axis, x.rank());
  if (axis == 0) return gather_slices(x, {&indices, 1});
  const Tensor picked = gather_slices(movedim(x, axis, 0), {&indices, 1});
  Ints order = axis_range(0, picked.rank());
  std::rotate(order.begin(), order.begin() + indices.rank(), order.begin() + indices.rank() + axis);
  return permute(picked, order);
}

Tensor write_through_view(const Op& op, const Attrs& attrs, const Tensor& source,
                          const Tensor& part) {
  if (&op == &kSliceOp) {
    return insert(source, part, attrs.get<Shape>("starts"), attrs.get<Shape>("steps"));
  }
  if (&op == &kStridedOp) {
    if (attrs.integer("overlaps") != 0)
      fail("cannot write through a view whose elements overlap, as after unfold; write to a clone");
    return scatter_slices(source, strided_indices(attrs), part, Combine::replace);
  }
  if (&op != &kPermuteOp) return reshape(part, source.shape());
  const Ints order = attrs.integers("order");
  Ints inverse = order;
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return permute(part, inverse);
}

}  // namespace upslope
