// The part of up.jit that every call runs. upslope/_jit.py has the part that only a new trace
// needs.
#include "jit/jit.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <bit>

#include "bindings/memory_order.h"
#include "bindings/nests.h"
#include "bindings/size.h"
#include "core/jit_tracer.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

// The kinds of `Watch` in upslope/_watches.py, which says what they mean.
enum class WatchKind : uint8_t { entry, item, attribute, length, itself, result };
enum WatchField : uint8_t { kKind, kOwner, kKey, kExpected, kIsTensor };

// Null if there is no such value.
nb::object current_value(WatchKind kind, PyObject* owner, PyObject* key) {
  switch (kind) {
    case WatchKind::entry:
      if (PyDict_Check(owner)) return nb::borrow(PyDict_GetItem(owner, key));
      return PySequence_Contains(owner, key) == 1 ? nb::steal(PyObject_GetItem(owner, key))
                                                  : nb::object();
    case WatchKind::item: {
      const Py_ssize_t index = PyLong_AsSsize_t(key);
      return nb::borrow(index < item_count(owner) ? item_at(owner, index) : nullptr);
    }
    case WatchKind::attribute:
      return nb::getattr(owner, nb::handle(key), nb::handle());
    case WatchKind::length:
      return nb::int_(nb::len(owner));
    case WatchKind::itself:
      return nb::borrow(owner);
    case WatchKind::result:
      return nb::handle(key)(nb::handle(owner));
  }
  return {};
}

// Whether code cannot tell the two apart, short of asking for their addresses.
bool are_interchangeable(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_Check(a))
    return std::bit_cast<uint64_t>(PyFloat_AsDouble(a)) ==
           std::bit_cast<uint64_t>(PyFloat_AsDouble(b));
  if (is_plain_tuple(a)) return std::ranges::equal(items_of(a), items_of(b), are_interchangeable);
  return (PyLong_CheckExact(a) || PyUnicode_CheckExact(a) || PyBytes_CheckExact(a)) &&
         nb::handle(a).equal(nb::handle(b));
}

// If the watch is on a tensor, any tensor will do, and is added to `tensors`.
bool watch_holds(PyObject* watch, Tensors& tensors) {
  const auto field = [&](WatchField which) { return item_at(watch, which); };
  const auto kind = static_cast<WatchKind>(PyLong_AsLong(field(kKind)));
  const nb::object value = current_value(kind, field(kOwner), field(kKey));
  if (!value.is_valid()) return field(kExpected) == Py_NotImplemented;
  if (field(kIsTensor) != Py_True) return are_interchangeable(value.ptr(), field(kExpected));
  const Tensor* tensor = find_tensor(value);
  if (tensor != nullptr) tensors.push_back(*tensor);
  return tensor != nullptr;
}

// The fields of `_Variant` in upslope/_jit.py that are read here.
enum VariantField : uint8_t { kWatches, kNumber, kCause };

bool watches_hold(nb::handle variant, Tensors& tensors) {
  PyObject* const watches = item_at(variant, kWatches);
  const size_t before = tensors.size();
  for (Py_ssize_t i = 0; i < item_count(watches); ++i) {
    if (watch_holds(item_at(watches, i), tensors)) continue;
    tensors.resize(before);
    return false;
  }
  return true;
}

class PythonHost final : public jit::Host {
 public:
  PythonHost(nb::handle owner, nb::handle args, nb::handle kwargs, bool has_fallback)
      : nest(flatten_arguments(args, kwargs)),
        tensors(nest.tensors),
        owner_(owner),
        args_(args),
        kwargs_(kwargs) {
    falls_back = has_fallback;
    lists_captured_tensors = true;
  }

  jit::Results call() override {
    const nb::tuple given =
        nest.has_arrays ? rebuild_nests(nest, nest.tensors) : nb::make_tuple(args_, kwargs_);
    const std::array<nb::handle, 2> parts{item_at(given, 0), item_at(given, 1)};
    nb::object returned;
    try {
      returned = owner_.attr("_trace")(variant, parts[0], parts[1]);
    } catch (const nb::python_error& error) {
      is_interrupted_ = !error.matches(PyExc_Exception);
      throw;
    }
    const FlatNest after = flatten_arguments(parts[0], parts[1]);
    has_changed_arguments_ = !after.outline.equal(nest.outline) ||
                             !std::ranges::equal(after.tensors, nest.tensors, {},
                                                 &Tensor::shared_impl, &Tensor::shared_impl);
    const auto form = std::make_shared<FlatNest>(
        flatten_result(returned[nb::int_(0)], variant.attr("state").attr("reached")));
    obstacle_ = nb::cast<std::string>(returned[nb::int_(1)]);
    refuse_new_attributes(std::exchange(form->with_attributes, {}));
    for (const Tensor& result : form->tensors) materialize_order(result);
    return {std::exchange(form->tensors, {}), form, form->sizes};
  }

  void warn(const std::string& message) override { owner_.attr("_warn")(message); }

  std::string describe_refusal(std::string_view reason) override {
    return nb::cast<std::string>(owner_.attr("_describe_refusal")(reason));
  }

  std::string name_of_argument(size_t index) override {
    if (index < nest.tensors.size()) return Host::name_of_argument(index);
    return nb::cast<std::string>(
        variant.attr("state").attr("tensor_names")[nb::int_(index - nest.tensors.size())]);
  }

  std::string find_changed_state() override {
    if (has_changed_arguments_) return "it changes a list or dict that it is given";
    if (!obstacle_.empty()) return obstacle_;
    const std::vector<Tensor> before(tensors.begin() + nest.tensors.size(), tensors.end());
    return nb::cast<std::string>(owner_.attr("_find_changed_state")(nest.outline, variant, before));
  }

  bool can_call_again() override { return !is_interrupted_ && Host::can_call_again(); }
  int64_t key_of_arguments() override { return PyObject_Hash(nest.outline.ptr()); }
  std::string describe_state() override {
    return nb::cast<std::string>(variant.attr("state").attr("describe")());
  }
  void collect_garbage() override { PyGC_Collect(); }
  void settle_order(const Tensor& tensor) override { materialize_order(tensor); }

  FlatNest nest;
  Tensors tensors;  // the nest's, and then those that the variant watches
  nb::object variant;

 private:
  void refuse_new_attributes(TensorSpan results) const {
    for (const Tensor& result : results) {
      if (jit_tracer() != nullptr &&
          std::ranges::count(tensors, result.shared_impl(), &Tensor::shared_impl) == 0) {
        jit_tracer()->refuse("it gives an attribute to a tensor that it returns");
      }
    }
  }

  std::string obstacle_;
  nb::handle owner_;
  nb::handle args_;
  nb::handle kwargs_;
  bool has_changed_arguments_ = false;
  bool is_interrupted_ = false;
};

struct CacheObject {
  bool falls_back;
  jit::Cache cache;
};

// `variants` maps an outline of the arguments to a list of variants.
nb::object call_jitted(CacheObject& self, nb::handle owner, nb::handle variants, nb::handle args,
                       nb::handle kwargs) {
  const auto call_eagerly = [&] { return owner.attr("_function")(*args, **kwargs); };
  if (jit::is_suspended() || self.cache.is_eager()) return call_eagerly();
  PythonHost host(owner, args, kwargs, self.falls_back);
  const nb::object known = nb::borrow(PyDict_GetItem(variants.ptr(), host.nest.outline.ptr()));
  for (Py_ssize_t i = 0; known && !host.variant && i < item_count(known); ++i) {
    const nb::object variant = nb::borrow(item_at(known, i));
    if (watches_hold(variant, host.tensors)) host.variant = variant;
  }
  std::string cause;
  if (!host.variant) {
    host.variant = owner.attr("_add_variant")(host.nest.outline, to_tuple(host.nest.objects));
    if (nb::isinstance<nb::str>(host.variant)) {
      self.cache.refuse(host, nb::cast<std::string>(host.variant));
      return call_eagerly();
    }
    if (!watches_hold(host.variant, host.tensors))
      fail("jit: another thread is changing the function's state");
    cause = nb::cast<std::string>(host.variant[nb::int_(static_cast<int>(kCause))]);
  }
  const int64_t number = PyLong_AsLongLong(item_at(host.variant, kNumber));
  const jit::Results results = self.cache.call(host, host.tensors, number, cause);
  return rebuild_nests(*static_cast<const FlatNest*>(results.form.get()), results.tensors,
                       results.sizes)[0];
}

// `effect` is an `_Effect` of upslope/_replay.py.
Tensor replay_effect(const nb::object& effect) {
  const auto run = [effect]() -> Tensor {
    const auto rows =
        nb::cast<std::optional<std::vector<std::vector<double>>>>(effect.attr("run")());
    if (!rows) return {};
    std::vector<double> numbers;
    for (const std::vector<double>& row : *rows)
      numbers.insert(numbers.end(), row.begin(), row.end());
    return tensor(numbers, {std::ssize(*rows), std::ssize(rows->at(0))});
  };
  if (jit_tracer() == nullptr) fail("jit is not tracing");
  return jit_tracer()->replay({run, [effect] { effect.attr("undo")(); }});
}

}  // namespace

void bind_jit(nb::module_& module) {
  nb::class_<CacheObject>(module, "_JitCache")
      .def("__init__",
           [](CacheObject* self, bool falls_back) { new (self) CacheObject{falls_back, {}}; })
      .def("call", call_jitted,
           nb::sig("def call(self, owner: object, variants: object, args: object, kwargs: object, "
                   "/) -> typing.Any"))
      .def("explain", [](const CacheObject& self) { return self.cache.explain(); });
  module.def("_is_jit_tracing", [] { return jit_tracer() != nullptr; });
  module.def("_replay", replay_effect);
  module.def("_watch_holds", [](nb::handle watch) {
    Tensors unused;
    return watch_holds(watch.ptr(), unused);
  });
  module.def("_watched_value", [](nb::handle watch) {
    Tensors found;
    watch_holds(watch.ptr(), found);
    return found.empty() ? Tensor() : found[0];
  });
}

}  // namespace upslope::python
