#include <algorithm>

#include "bindings/memory_order.h"
#include "bindings/operators.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;
using TensorTuple = nb::typed<nb::tuple, Tensor, nb::ellipsis>;

TensorTuple as_tuple(const std::vector<Tensor>& parts) { return TensorTuple(to_tuple(parts)); }

Tensor reshape_as_seen(const Tensor& x, const Shape& sizes) {
  return apparent_reshape(x, [&](const Tensor& source) { return reshape(source, sizes); });
}

Tensor flatten_as_seen(const Tensor& x, int64_t first, int64_t last) {
  // With nothing to join it is the tensor itself, whose `grad` and hooks it then has.
  if (x.rank() > 0 && wrap_axis("flatten", first, x.rank()) == wrap_axis("flatten", last, x.rank()))
    return x;
  return apparent_reshape(x, [&](const Tensor& source) { return flatten(source, first, last); });
}

Tensor flip(const Tensor& x, const Shape& axes) {
  if (x.rank() == 0) return reshape(flip(unsqueeze(x, 0), axes), {});
  Tensor reversed = x;
  for (const int64_t axis : wrap_axes("flip", to_sizes(axes), x.rank()))
    reversed = slice(reversed, axis, {}, {}, -1);
  return clone(reversed);
}

Tensor repeat(const Tensor& x, const Shape& counts) {
  const int64_t added = std::ssize(counts) - x.rank();
  if (added < 0) fail("repeat: {} needs a count for each axis, not {}", x.shape(), counts);
  Shape spaced;
  Shape tiled;
  Shape joined;
  for (int64_t axis = 0; axis < std::ssize(counts); ++axis) {
    if (surely_less(counts[axis], 0)) fail("repeat: the counts {} cannot be negative", counts);
    const Dim size = axis < added ? 1 : x.dim(axis - added);
    for (const Dim dim : {Dim(1), size}) spaced.push_back(dim);
    for (const Dim dim : {counts[axis], size}) tiled.push_back(dim);
    joined.push_back(size * counts[axis]);
  }
  return reshape(clone(expand(reshape(x, spaced), tiled)), joined);
}

Tensor sum_to_size(const Tensor& x, const Shape& sizes) {
  if (broadcast_shapes("sum_to_size", x.shape(), sizes) != x.shape()) {
    fail("sum_to_size: {} does not broadcast to {}", sizes, x.shape());
  }
  const int64_t added = x.rank() - std::ssize(sizes);
  Ints axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis < added || sizes[axis - added] != x.dim(axis)) axes.push_back(axis);
  }
  return axes.empty() ? x : reshape(sum(x, axes), sizes);
}

std::vector<Tensor> split_evenly(const Tensor& x, int64_t length, int64_t axis) {
  const int64_t size = x.size(axis);
  if (length < 1 && size > 0)
    fail("split: the length of a part must be at least 1, not {}", length);
  Shape lengths(size == 0 ? 1 : ceil_div(size, length), length);
  lengths.back() = size - (std::ssize(lengths) - 1) * length;
  return split(x, lengths, axis);
}

std::vector<Tensor> unbind(const Tensor& x, int64_t axis) {
  if (x.dim(axis) == 0) return {};
  std::vector<Tensor> parts = split_evenly(x, 1, axis);
  for (Tensor& part : parts) part = squeeze(part, {axis});
  return parts;
}

Tensor unflatten(const Tensor& x, int64_t axis, const Shape& sizes) {
  axis = wrap_axis("unflatten", axis, x.rank());
  Shape shape = x.shape();
  shape.erase(axis);
  for (const Dim size : sizes) shape.insert(axis++, size);
  return reshape(x, shape);
}

Tensor reverse_axes(const Tensor& x) {
  Ints order = axis_range(0, x.rank());
  std::ranges::reverse(order);
  return permute(x, order);
}

// Each takes its sizes or axes as one sequence, or one after another.
void define_with_lists(Scopes& scopes) {
  const std::tuple<const char*, const char*, Tensor (*)(const Tensor&, const Shape&)> table[] = {
      {"reshape", "shape", reshape_as_seen},
      {"view", "size", apparent_view},
      {"expand", "size", expand},
      {"broadcast_to", "size", expand},
      {"permute", "dims",
       [](const Tensor& x, const Shape& order) { return permute(x, to_sizes(order)); }},
      {"flip", "dims", flip},
      {"repeat", "repeats", repeat},
      {"sum_to_size", "size", sum_to_size}};
  for (const auto& [name, list, function] : table) {
    scopes.both.def(name, function, "input"_a, nb::arg(list));
    scopes.both.def(
        name,
        [function = function](const Tensor& x, const nb::args& values) {
          return function(x, shape_from(values));
        },
        "input"_a, "values"_a);
    const std::string_view verb = name;
    if (verb != "reshape" && verb != "view" && verb != "expand") continue;
    scopes.methods.def((std::string(name) + "_as").c_str(),
                       [function = function](const Tensor& x, const Tensor& other) {
                         return function(x, other.shape());
                       },
                       "input"_a, "other"_a);
  }
}

void define_views(Scopes& scopes) {
  nb::module_& both = scopes.both;
  both.def("flatten", flatten_as_seen, "input"_a, "start_dim"_a = 0, "end_dim"_a = -1);
  both.def("unflatten", unflatten, "input"_a, "dim"_a, "sizes"_a);
  both.def(
      "squeeze",
      [](const Tensor& x, const Axes& axes) {
        const Ints listed = axes && x.rank() > 0 ? *axes : axis_range(0, x.rank());
        for (const int64_t axis : listed) {
          if (x.dim(axis).is_number()) continue;
          fail(
              "squeeze: whether axis {} goes depends on the dynamic size '{}'; name only axes of "
              "size 1",
              axis, x.dim(axis));
        }
        return squeeze(x, listed);
      },
      "input"_a, "dim"_a = nb::none());
  both.def("unsqueeze", unsqueeze, "input"_a, "dim"_a);
  both.def("transpose", transpose, "input"_a, "dim0"_a, "dim1"_a);
  both.def("movedim", movedim, "input"_a, "source"_a, "destination"_a);
  both.def(
      "t",
      [](const Tensor& x) {
        if (x.rank() > 2) fail("t: needs at most two axes, not {}; use transpose or mT", x.shape());
        return reverse_axes(x);
      },
      "input"_a);
  both.def(
      "narrow",
      [](const Tensor& x, int64_t axis, Dim start, Dim length) {
        return narrow(x, axis, start, length);
      },
      "input"_a, "dim"_a, "start"_a, "length"_a);
  both.def(
      "select", [](const Tensor& x, int64_t axis, Dim index) { return select(x, axis, index); },
      "input"_a, "dim"_a, "index"_a);
  tensor_class().def_prop_ro("T", reverse_axes).def_prop_ro("mT", [](const Tensor& x) {
    return transpose(x, -2, -1);
  });
}

void define_parts(Scopes& scopes) {
  nb::module_& both = scopes.both;
  // PyTorch's function and its method name this differently.
  for (const char* name : {"split_size_or_sections", "split_size"}) {
    both.def(
        "split",
        [](const Tensor& x, int64_t length, int64_t axis) {
          return as_tuple(split_evenly(x, length, axis));
        },
        "input"_a, nb::arg(name).noconvert(), "dim"_a = 0);
    both.def(
        "split",
        [](const Tensor& x, const std::vector<Dim>& lengths, int64_t axis) {
          return as_tuple(split(x, Shape(lengths.begin(), lengths.end()), axis));
        },
        "input"_a, nb::arg(name), "dim"_a = 0);
  }
  both.def(
      "chunk",
      [](const Tensor& x, int64_t count, int64_t axis) {
        if (count < 1) fail("chunk: the number of chunks must be at least 1, not {}", count);
        const Dim length = floor_div(x.dim(axis), count);
        if (x.dim(axis) == 0 || (!length.is_number() && length * count == x.dim(axis)))
          return as_tuple(split(x, Shape(count, length), axis));
        return as_tuple(split_evenly(x, (x.size(axis) - 1) / count + 1, axis));
      },
      "input"_a, "chunks"_a, "dim"_a = 0);
  both.def(
      "unbind", [](const Tensor& x, int64_t axis) { return as_tuple(unbind(x, axis)); }, "input"_a,
      "dim"_a = 0);
  scopes.functions.def("cat", cat, "tensors"_a, "dim"_a = 0);
  scopes.functions.def("stack", stack, "tensors"_a, "dim"_a = 0);
  tensor_class().def(
      "__iter__",
      [](const Tensor& x) {
        if (x.rank() == 0) throw nb::type_error("cannot iterate over a 0-d tensor");
        return nb::iter(as_tuple(unbind(x, 0)));
      },
      nb::sig("def __iter__(self) -> collections.abc.Iterator[Tensor]"));
}

void define_triangles(Scopes& scopes) {
  for (const bool is_upper : {false, true}) {
    const auto triangle = [is_upper](const Tensor& x, int64_t diagonal) {
      const Tensor offsets =
          to_device(arange(x.dim(-1)) - unsqueeze(arange(x.dim(-2)), 1), x.device());
      return where(is_upper ? ge(offsets, diagonal) : le(offsets, diagonal), x, false);
    };
    scopes.both.def(is_upper ? "triu" : "tril", triangle, "input"_a, "diagonal"_a = 0);
  }
}

}  // namespace

void define_shapes(Scopes& scopes) {
  define_with_lists(scopes);
  define_views(scopes);
  define_parts(scopes);
  define_triangles(scopes);
}

}  // namespace upslope::python
