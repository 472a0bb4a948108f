// The gradients of views, and of operators that copy elements without changing them.
#include "autograd/movement_gradients.h"

#include "autograd/gradients.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/movement/in_place.h"
#include "ops/movement/movement.h"
#include "ops/movement/padding.h"
#include "ops/movement/views.h"
#include "ops/selection/strided.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

Tensors differentiate_reshape(const Call& call) {
  return call.record("ReshapeFunction", call.run(), {}, [](const Step& step) -> Tensors {
    return {reshape(step.grad(), step.input_shape(0))};
  });
}

Tensors differentiate_permute(const Call& call) {
  Tensors outputs = call.run();
  const Ints order = call.attrs.integers("order");
  Ints inverse = order;
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return call.record(
      "PermuteFunction", std::move(outputs), {},
      [inverse](const Step& step) -> Tensors { return {permute(step.grad(), inverse)}; });
}

// The gradient passes through unchanged, since the engine sums it over the expanded axes.
Tensors differentiate_expand(const Call& call) {
  return call.record("ExpandFunction", call.run(), {}, [](const Step& step) { return step.grads; });
}

Tensor zeros_like(const Tensor& gradient, const Shape& shape) {
  return repeated(0, shape, gradient.dtype());
}

Tensors differentiate_slice(const Call& call) {
  const auto backward = [starts = call.attrs.get<Shape>("starts"),
                         steps = call.attrs.get<Shape>("steps")](const Step& step) -> Tensors {
    return {insert(zeros_like(step.grad(), step.input_shape(0)), step.grad(), starts, steps)};
  };
  return call.record("SliceFunction", call.run(), {}, backward);
}

Tensors differentiate_insert(const Call& call) {
  const auto backward = [starts = call.attrs.get<Shape>("starts"),
                         steps = call.attrs.get<Shape>("steps"),
                         shape = call.inputs[1].shape()](const Step& step) -> Tensors {
    const Tensor& gradient = step.grad();
    return {
        step.needs[0] ? insert(gradient, zeros_like(gradient, shape), starts, steps) : Tensor(),
        call_one(kSliceOp, {gradient}, {{"starts", starts}, {"shape", shape}, {"steps", steps}})};
  };
  return call.record("InsertFunction", call.run(), {}, backward);
}

Tensors differentiate_split(const Call& call) {
  const auto backward = [axis = call.attrs.integer("axis")](const Step& step) -> Tensors {
    std::vector<Tensor> parts(step.grads.begin(), step.grads.end());
    for (size_t i = 0; i < parts.size(); ++i) {
      const Node::Output& output = step.node.outputs[i];
      if (!parts[i].defined()) parts[i] = repeated(0, output.shape, output.dtype);
    }
    return {cat(parts, axis)};
  };
  return call.record("SplitFunction", call.run(), {}, backward);
}

Tensors differentiate_concat(const Call& call) {
  const int64_t axis = call.attrs.integer("axis");
  Tensors outputs = call.run();
  Shape lengths;
  for (const Tensor& part : call.inputs) lengths.push_back(part.dim(axis));
  return call.record("CatFunction", std::move(outputs), {}, [axis, lengths](const Step& step) {
    const std::vector<Tensor> parts = split(step.grad(), lengths, axis);
    return Tensors(parts.begin(), parts.end());
  });
}

Tensors differentiate_strided(const Call& call) {
  const auto backward = [attrs = call.attrs](const Step& step) -> Tensors {
    return {scatter_slices(zeros_like(step.grad(), step.input_shape(0)), strided_indices(attrs),
                           step.grad(), Combine::add)};
  };
  return call.record("StridedFunction", call.run(), {}, backward);
}

Tensors saved_indices(const Step& step, size_t first_slot = 0) {
  Tensors indices;
  for (size_t slot = first_slot; slot < step.node.saved.size(); ++slot)
    indices.push_back(step.saved(slot));
  return indices;
}

Tensors differentiate_gather(const Call& call) {
  const auto backward = [](const Step& step) {
    Tensors gradients(step.needs.size());
    gradients[0] = scatter_slices(zeros_like(step.grad(), step.input_shape(0)), saved_indices(step),
                                  step.grad(), Combine::add);
    return gradients;
  };
  return call.record("IndexFunction", call.run(), {call.inputs.begin() + 1, call.inputs.end()},
                     backward);
}

// A mask of the scattered values that were not overwritten. Of several values with the same index
// only the last survives, so only it has a gradient.
Tensor is_last_write(const Shape& whole, const Tensors& indices, const Shape& values) {
  Device* const gpu = find_gpu(indices);
  const Tensor positions =
      mirror_on(gpu != nullptr ? *gpu : cpu_device(), reshape(arange(product(values)), values));
  return eq(gather_slices(scatter_slices(repeated(0, whole, DType::int64), indices, positions,
                                         Combine::replace),
                          indices),
            positions);
}

// For a scatter that replaces or adds.
Tensors attach_scatter(const Call& call, Tensors outputs) {
  const auto backward = [adds = call.attrs.integer("accumulate") != 0](const Step& step) {
    const Tensor& gradient = step.grad();
    const Tensors indices = saved_indices(step);
    Tensors gradients(step.needs.size());
    if (!adds && step.needs[1] && !is_grad_enabled() && can_index_in_place({&gradient, 1}) &&
        can_index_in_place(indices)) {
      // What the values take of the gradient is what the source loses.
      gradients[0] = make_exclusive(std::move(step.grads[0]));
      gradients[1] = take_slices(gradients[0], indices);
      return gradients;
    }
    if (step.needs[0])
      gradients[0] = adds ? gradient : scatter_slices(gradient, indices, 0, Combine::replace);
    if (!step.needs[1]) return gradients;
    const Tensor picked = gather_slices(gradient, indices);
    gradients[1] =
        adds ? picked : where(is_last_write(gradient.shape(), indices, picked.shape()), picked, 0);
    return gradients;
  };
  return call.record("IndexPutFunction", std::move(outputs),
                     {call.inputs.begin() + 2, call.inputs.end()}, backward);
}

// Elements that tie for a place's extreme share its gradient equally.
Tensors scattered_extreme_gradients(const Tensor& gradient, const Tensor& result, const Tensor& x,
                                    const Tensor& values, const Tensors& indices) {
  const Tensor own = logical_or(eq(x, result), isnan(x));
  const Tensor given = logical_or(eq(values, gather_slices(result, indices)), isnan(values));
  const Tensor share =
      gradient / scatter_slices(cast(own, DType::int64), indices, given, Combine::add);
  return {where(own, share, 0), where(given, gather_slices(share, indices), 0)};
}

// Each factor gets the product of the others at its place. Zeros are left out of the division. A
// single other zero is multiplied back in, since the second derivative depends on it.
Tensors scattered_product_gradients(const Tensor& gradient, const Tensor& x, const Tensor& values,
                                    const Tensors& indices) {
  const auto parts_of_factor = [](const Tensor& factor) -> Tensors {
    const Tensor is_zero = eq(factor, 0);
    return {where(is_zero, 1, factor), cast(is_zero, DType::int64), where(is_zero, factor, 0)};
  };
  const auto others = [](const Tensors& all, const Tensors& own) {
    const Tensor zero_count = all[1] - own[1];
    return all[0] / own[0] *
           where(eq(zero_count, 0), 1, where(eq(zero_count, 1), all[2] - own[2], 0));
  };
  const Tensors own = parts_of_factor(x);
  const Tensors given = parts_of_factor(values);
  Tensors all{scatter_slices(own[0], indices, given[0], Combine::multiply) * gradient};
  for (const size_t i : {1, 2})
    all.push_back(scatter_slices(own[i], indices, given[i], Combine::add));
  Tensors picked;
  for (const Tensor& total : all) picked.push_back(gather_slices(total, indices));
  return {others(all, own), others(picked, given)};
}

Tensors differentiate_scatter(const Call& call) {
  const auto combine = static_cast<Combine>(call.attrs.integer("accumulate"));
  const Tensors outputs = call.run();
  if (combine == Combine::replace || combine == Combine::add) return attach_scatter(call, outputs);
  const auto backward = [combine](const Step& step) {
    const Tensors indices = saved_indices(step, 3);
    Tensors gradients =
        combine == Combine::multiply
            ? scattered_product_gradients(step.grad(), step.saved(1), step.saved(2), indices)
            : scattered_extreme_gradients(step.grad(), step.saved(0), step.saved(1), step.saved(2),
                                          indices);
    gradients.resize(step.needs.size());
    return gradients;
  };
  Tensors saved = outputs;
  saved.append(call.inputs.begin(), call.inputs.end());
  return call.record("ScatterReduceFunction", outputs, saved, backward);
}

Tensors differentiate_pad_edges(const Call& call) {
  return call.record("PadFunction", call.run(), {}, [attrs = call.attrs](const Step& step) {
    return Tensors{fold_edges(step.grad(), attrs)};
  });
}

Tensors differentiate_triangle(const Call& call) {
  const auto backward = [attrs = call.attrs](const Step& step) -> Tensors {
    return {call_one(kTriangleOp, {step.grad(), step.saved(0)}, attrs), Tensor()};
  };
  return call.record("TriangleFunction", call.run(), {call.inputs[1]}, backward);
}

}  // namespace

void record_scatter(const Scatter& scatter, const Tensor& result) {
  attach_scatter({kScatterOp, scatter.inputs, scatter.attrs()}, {result});
}

void add_movement_gradients(Formulas& formulas) {
  formulas.insert({{&kReshapeOp, differentiate_reshape},
                   {&kPermuteOp, differentiate_permute},
                   {&kExpandOp, differentiate_expand},
                   {&kSliceOp, differentiate_slice},
                   {&kStridedOp, differentiate_strided},
                   {&kInsertOp, differentiate_insert},
                   {&kSplitOp, differentiate_split},
                   {&kConcatOp, differentiate_concat},
                   {&kGatherOp, differentiate_gather},
                   {&kScatterOp, differentiate_scatter},
                   {&kPadEdgesOp, differentiate_pad_edges},
                   {&kTriangleOp, differentiate_triangle}});
}

}  // namespace upslope::autograd
