// Views, and the operators that split, join and rearrange tensors.
#include "bindings/memory_order.h"
#include "bindings/results.h"
#include "bindings/views.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/rearrange.h"
#include "ops/selection/arrangement.h"
#include "ops/selection/diagonals.h"
#include "ops/selection/strided.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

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

// The form that takes sizes or axes one after another. It takes any arguments, so it must be last.
void define_with_values(Scopes& scopes, const char* name, WithList function) {
  scopes.both.def(
      name,
      [function](const Tensor& x, const nb::args& values) {
        return function(x, shape_from(values));
      },
      "input"_a, "values"_a);
}

// For an operator that takes its sizes or axes as one sequence, or one after another.
void define_with_list(Scopes& scopes, const char* name, const char* list, WithList function,
                      const char* doc = "") {
  scopes.both.def(name, function, "input"_a, nb::arg(list), doc);
  define_with_values(scopes, name, function);
}

Tensor tile_trailing_axes(const Tensor& x, const Shape& counts) {
  Shape all = counts;
  while (std::ssize(all) < x.rank()) all.insert(0, 1);
  return repeat(x, all);
}

void define_with_lists(Scopes& scopes) {
  define_with_list(scopes, "reshape", "shape", reshape_as_seen);
  scopes.both.def(
      "view", apparent_view, "input"_a, "size"_a,
      "A view of the same elements, in row-major order, with another shape.\n\n"
      "One size may be -1. Where the strides allow no view, it raises; `reshape` would copy.");
  scopes.both.def("view", view_as_dtype, "input"_a, "dtype"_a,
                  "With a `dtype`, the same bytes are read as that type, and have no gradient. If "
                  "its width differs, the last axis changes size.");
  define_with_values(scopes, "view", apparent_view);
  define_with_list(scopes, "expand", "size", expand);
  define_with_list(scopes, "broadcast_to", "size", expand, "@copydoc expand");
  define_with_list(scopes, "permute", "dims",
                   [](const Tensor& x, const Shape& order) { return permute(x, to_sizes(order)); });
  define_with_list(
      scopes, "flip", "dims",
      [](const Tensor& x, const Shape& axes) { return flip_axes(x, to_sizes(axes)); },
      "@copydoc flip_axes");
  define_with_list(scopes, "repeat", "repeats", repeat);
  define_with_list(scopes, "tile", "dims", tile_trailing_axes,
                   "As `repeat`, but with fewer counts than axes, they are for the last axes.");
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

Tensor squeeze_listed(const Tensor& x, const Axes& axes) {
  const Ints listed = axes && x.rank() > 0 ? *axes : axis_range(0, x.rank());
  for (const int64_t axis : listed) {
    if (x.dim(axis).is_number() || surely_differ(x.dim(axis), 1)) continue;
    fail("squeeze: whether axis {} goes depends on the dynamic size '{}'; name only axes of size 1",
         axis, x.dim(axis));
  }
  return squeeze(x, listed);
}

Tensor transpose_matrix(const Tensor& x) {
  if (x.rank() > 2) fail("t: needs at most two axes, not {}; use transpose or mT", x.shape());
  return reverse_axes(x);
}

// Defines name(x, ...) and the method name_, which makes x itself that view.
template <typename... Rest, typename... Names>
void define_with_reshaping(Scopes& scopes, const std::string& name, const char* doc,
                           Tensor (*view)(const Tensor&, Rest...), const Names&... names) {
  scopes.both.def(name.c_str(), view, "input"_a, names..., doc);
  const auto change = [op = name + "_", view](const Tensor& x, Rest... rest) {
    become_view(op, x, [&] { return view(x, rest...); });
    return x;
  };
  scopes.methods.def(
      (name + "_").c_str(), change, "input"_a, names...,
      fmt::format("Makes the tensor the view that `{}` gives, and returns it.", name).c_str());
}

void define_views(Scopes& scopes) {
  nb::module_& both = scopes.both;
  both.def("flatten", flatten_as_seen, "input"_a, "start_dim"_a = 0, "end_dim"_a = -1);
  both.def("unflatten", unflatten, "input"_a, "dim"_a, "sizes"_a);
  define_with_reshaping(scopes, "squeeze", "With no `dim`, every axis of size 1 goes.",
                        squeeze_listed, "dim"_a = nb::none());
  define_with_reshaping(scopes, "unsqueeze", "", unsqueeze, "dim"_a);
  define_with_reshaping(scopes, "transpose", "", transpose, "dim0"_a, "dim1"_a);
  define_with_reshaping(scopes, "t",
                        "A view of a matrix transposed. A vector or a 0-d tensor stays as it is.",
                        transpose_matrix);
  both.def(
      "movedim",
      [](const Tensor& x, const Ints& from, const Ints& to) {
        return move_axes("movedim", x, from, to);
      },
      "input"_a, "source"_a, "destination"_a, "Two sequences move several axes.");
  both.def("diagonal", diagonal, "input"_a, "offset"_a = 0, "dim1"_a = 0, "dim2"_a = 1);
  scopes.methods.def("unfold", sliding_windows, "input"_a, "dimension"_a, "size"_a, "step"_a,
                     "@copydoc sliding_windows");
  both.def("as_strided", view_by_strides, "input"_a, "size"_a, "stride"_a,
           "storage_offset"_a = nb::none(),
           "A view of the input's memory with any sizes and strides, which count elements.\n\n"
           "By default it starts at the input's first element. If its elements overlap, clone it "
           "before writing to it.");
  both.def("narrow", narrow, "input"_a, "dim"_a, "start"_a, "length"_a);
  both.def("select", static_cast<Tensor (*)(const Tensor&, int64_t, Dim)>(select), "input"_a,
           "dim"_a, "index"_a);
  tensor_class()
      .def_prop_ro("T", reverse_axes, "A view with all the axes in reverse order.")
      .def_prop_ro(
          "mT", [](const Tensor& x) { return transpose(x, -2, -1); },
          "A view with the last two axes swapped: each matrix transposed.");
}

// A number of parts, or the positions at which to cut.
TensorTuple split_at(const Tensor& x, nb::handle cuts, int64_t axis) {
  const nb::object plain = nb::hasattr(cuts, "tolist") ? cuts.attr("tolist")() : nb::borrow(cuts);
  const Shape listed = shape_from(nb::borrow<nb::args>(nb::make_tuple(plain)));
  const Dim length = x.dim(wrap_axis("tensor_split", axis, x.rank()));
  return as_tuple(tensor_split(
      x, PySequence_Check(plain.ptr()) != 0 ? listed : even_cuts(length, listed[0].number()),
      axis));
}

// As in PyTorch, an empty vector joins tensors of any rank, so that a loop can start from one.
Tensor cat_skipping_empty(std::vector<Tensor> parts, int64_t axis) {
  const auto is_placeholder = [](const Tensor& x) { return x.rank() == 1 && x.dim(0) == 0; };
  if (std::ranges::all_of(parts, is_placeholder)) return cat(parts, 0);
  const auto is_matrix = [](const Tensor& x) { return x.rank() > 1; };
  if (std::ranges::none_of(parts, is_placeholder) || std::ranges::none_of(parts, is_matrix))
    return cat(parts, axis);
  const DType dtype = result_type(parts);
  std::erase_if(parts, is_placeholder);
  return cast(cat(parts, axis), dtype);
}

// The arguments of f(a, b), or of f([a, b]).
std::vector<Tensor> listed_tensors(const char* op, const nb::args& arguments) {
  const bool is_list = arguments.size() == 1 && (nb::isinstance<nb::list>(arguments[0]) ||
                                                 nb::isinstance<nb::tuple>(arguments[0]));
  std::vector<Tensor> tensors;
  if (nb::try_cast(is_list ? nb::handle(arguments[0]) : nb::handle(arguments), tensors))
    return tensors;
  throw nb::type_error(fmt::format("{}: takes tensors, or one sequence of them", op).c_str());
}

void define_arrangements(Scopes& scopes) {
  define_with_update(
      scopes, "tril", +[](const Tensor& x, int64_t last) { return tril(x, last); },
      "diagonal"_a = 0);
  define_with_update(
      scopes, "triu", +[](const Tensor& x, int64_t first) { return triu(x, first); },
      "diagonal"_a = 0);
  scopes.both.def("diag", diag, "input"_a, "diagonal"_a = 0);
  scopes.both.def("diag_embed", diag_embed, "input"_a, "offset"_a = 0, "dim1"_a = -2,
                  "dim2"_a = -1);
  scopes.both.def(
      "roll",
      [](const Tensor& x, const Shape& shifts, const Axes& axes) {
        return roll(x, shifts, axes.value_or(Ints{}));
      },
      "input"_a, "shifts"_a, "dims"_a = nb::none());
  scopes.functions.def(
      "broadcast_tensors",
      [](const nb::args& tensors) {
        return as_tuple(broadcast_tensors(listed_tensors("broadcast_tensors", tensors)));
      },
      "tensors"_a);
  scopes.functions.def(
      "meshgrid",
      [](const nb::args& vectors, const std::optional<std::string>& indexing) {
        return as_tuple(meshgrid(listed_tensors("meshgrid", vectors), indexing.value_or("ij")));
      },
      "tensors"_a, "indexing"_a = nb::none());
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
        "input"_a, nb::arg(name), "dim"_a = 0,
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
  both.def("tensor_split", split_at, "input"_a, "indices_or_sections"_a, "dim"_a = 0);
  scopes.functions.def("cat", cat_skipping_empty, "tensors"_a, "dim"_a = 0);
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
  define_arrangements(scopes);
}

}  // namespace upslope::python
