// Views, and the operators that split, join and rearrange tensors.
#include "bindings/memory_order.h"
#include "bindings/operators.h"
#include "ops/movement/rearrange.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;
using TensorTuple = nb::typed<nb::tuple, Tensor, nb::ellipsis>;

TensorTuple as_tuple(const std::vector<Tensor>& parts) { return TensorTuple(to_tuple(parts)); }

// These two give a view or a copy by the strides that Python sees.
Tensor reshape_as_seen(const Tensor& x, const Shape& sizes) {
  return apparent_reshape(x, [&](const Tensor& source) { return reshape(source, sizes); });
}

Tensor flatten_as_seen(const Tensor& x, int64_t first, int64_t last) {
  // As in PyTorch, with nothing to join the result is the tensor itself, with its `grad` and hooks.
  if (x.rank() > 0 && wrap_axis("flatten", first, x.rank()) == wrap_axis("flatten", last, x.rank()))
    return x;
  return apparent_reshape(x, [&](const Tensor& source) { return flatten(source, first, last); });
}

using WithList = Tensor (*)(const Tensor&, const Shape&);

// For an operator that takes its sizes or axes as one sequence, or one after another.
void define_with_list(Scopes& scopes, const char* name, const char* list, WithList function,
                      const char* doc = "") {
  scopes.both.def(name, function, "input"_a, nb::arg(list), doc);
  scopes.both.def(
      name,
      [function](const Tensor& x, const nb::args& values) {
        return function(x, shape_from(values));
      },
      "input"_a, "values"_a);
}

void define_with_lists(Scopes& scopes) {
  define_with_list(scopes, "reshape", "shape", reshape_as_seen);
  define_with_list(
      scopes, "view", "size", apparent_view,
      "A view of the same elements, in row-major order, with another shape.\n\n"
      "One size may be -1. Where the strides allow no view, it raises; `reshape` would copy.");
  define_with_list(scopes, "expand", "size", expand);
  define_with_list(scopes, "broadcast_to", "size", expand, "@copydoc expand");
  define_with_list(scopes, "permute", "dims",
                   [](const Tensor& x, const Shape& order) { return permute(x, to_sizes(order)); });
  define_with_list(
      scopes, "flip", "dims",
      [](const Tensor& x, const Shape& axes) { return flip_axes(x, to_sizes(axes)); },
      "@copydoc flip_axes");
  define_with_list(scopes, "repeat", "repeats", repeat);
  define_with_list(scopes, "sum_to_size", "size", sum_to_size);
  for (const auto& [name, function] : {std::pair<std::string, WithList>("reshape", reshape_as_seen),
                                       {"view", apparent_view},
                                       {"expand", expand}}) {
    scopes.methods.def((name + "_as").c_str(),
                       [function = function](const Tensor& x, const Tensor& other) {
                         return function(x, other.shape());
                       },
                       "input"_a, "other"_a,
                       fmt::format("The same as `{}(other.shape)`.", name).c_str());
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
          if (x.dim(axis).is_number() || surely_differ(x.dim(axis), 1)) continue;
          fail(
              "squeeze: whether axis {} goes depends on the dynamic size '{}'; name only axes of "
              "size 1",
              axis, x.dim(axis));
        }
        return squeeze(x, listed);
      },
      "input"_a, "dim"_a = nb::none(), "With no `dim`, every axis of size 1 goes.");
  both.def("unsqueeze", unsqueeze, "input"_a, "dim"_a);
  both.def("transpose", transpose, "input"_a, "dim0"_a, "dim1"_a);
  both.def("movedim", movedim, "input"_a, "source"_a, "destination"_a);
  both.def(
      "t",
      [](const Tensor& x) {
        if (x.rank() > 2) fail("t: needs at most two axes, not {}; use transpose or mT", x.shape());
        return reverse_axes(x);
      },
      "input"_a, "A view of a matrix transposed. A vector or a 0-d tensor stays as it is.");
  both.def("narrow", narrow, "input"_a, "dim"_a, "start"_a, "length"_a);
  both.def("select", static_cast<Tensor (*)(const Tensor&, int64_t, Dim)>(select), "input"_a,
           "dim"_a, "index"_a);
  tensor_class()
      .def_prop_ro("T", reverse_axes, "A view with all the axes in reverse order.")
      .def_prop_ro(
          "mT", [](const Tensor& x) { return transpose(x, -2, -1); },
          "A view with the last two axes swapped: each matrix transposed.");
}

void define_parts(Scopes& scopes) {
  nb::module_& both = scopes.both;
  // PyTorch's function and its method have different names for this parameter.
  for (const char* name : {"split_size_or_sections", "split_size"}) {
    both.def(
        "split",
        [](const Tensor& x, int64_t length, int64_t axis) {
          return as_tuple(split_evenly(x, length, axis));
        },
        "input"_a, nb::arg(name).noconvert(), "dim"_a = 0,
        "One number gives parts of that length, of which the last may be shorter.");
    both.def(
        "split",
        [](const Tensor& x, const std::vector<Dim>& lengths, int64_t axis) {
          return as_tuple(split(x, Shape(lengths.begin(), lengths.end()), axis));
        },
        "input"_a, nb::arg(name), "dim"_a = 0);
  }
  both.def(
      "chunk",
      [](const Tensor& x, int64_t count, int64_t axis) { return as_tuple(chunk(x, count, axis)); },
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
      nb::sig("def __iter__(self) -> collections.abc.Iterator[Tensor]"),
      "Iterates over the views that `unbind(0)` gives.");
}

}  // namespace

void define_shapes(Scopes& scopes) {
  define_with_lists(scopes);
  define_views(scopes);
  define_parts(scopes);
  for (const auto& [name, triangle] : {std::pair("tril", &tril), std::pair("triu", &triu)}) {
    scopes.both.def(
        name,
        [triangle = triangle](const Tensor& x, int64_t diagonal) { return triangle(x, diagonal); },
        "input"_a, "diagonal"_a = 0);
  }
}

}  // namespace upslope::python
