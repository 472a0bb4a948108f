// The engine, and the Tensor's part in it.
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>

#include "autograd/checkpoint.h"
#include "autograd/drawing.h"
#include "autograd/engine.h"
#include "autograd/forward_mode.h"
#include "autograd/history.h"
#include "autograd/unchecked.h"
#include "bindings/context.h"
#include "bindings/memory_order.h"
#include "bindings/tensor.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

// What grad_fn is.
struct NodeObject {
  std::shared_ptr<autograd::Node> node;
};

struct HookHandle {
  std::function<void()> remove;
};

std::optional<NodeObject> node_of(const autograd::Edge& edge) {
  return edge.node ? std::optional(NodeObject{edge.node}) : std::nullopt;
}

// A tensor, a sequence of them, or None. Inside a sequence, None is an undefined tensor.
Tensors tensors_from(nb::handle values, std::string_view what) {
  if (values.is_none()) return {};
  if (const Tensor* tensor = find_tensor(values)) return {*tensor};
  const auto refuse = [&](nb::handle value) {
    throw nb::type_error(
        fmt::format("{} must be tensors, not {}", what, type_name_of(value)).c_str());
  };
  if (!nb::isinstance<nb::iterable>(values)) refuse(values);
  Tensors tensors;
  for (const nb::handle value : values) {
    const Tensor* tensor = find_tensor(value);
    if (tensor == nullptr && !value.is_none()) refuse(value);
    tensors.push_back(tensor != nullptr ? *tensor : Tensor());
  }
  return tensors;
}

void run_backward(nb::handle outputs, nb::handle gradients, std::optional<bool> retain_graph,
                  bool create_graph, nb::handle inputs) {
  const BackwardOptions options{.grad_outputs = tensors_from(gradients, "gradients"),
                                .retain_graph = retain_graph,
                                .create_graph = create_graph};
  if (inputs.is_none()) return backward(tensors_from(outputs, "outputs"), options);
  const Tensors wanted = tensors_from(inputs, "inputs");
  if (wanted.empty()) fail("backward: inputs cannot be empty");
  autograd::backward_into(tensors_from(outputs, "outputs"), wanted, options);
}

nb::tuple run_grad(nb::handle outputs, nb::handle inputs, nb::handle gradients,
                   std::optional<bool> retain_graph, bool create_graph, bool allow_unused,
                   bool materialize_grads) {
  const Tensors wanted = tensors_from(inputs, "inputs");
  if (!create_graph) ++recording_gaps;
  Tensors results = grad(tensors_from(outputs, "outputs"), wanted,
                         {.grad_outputs = tensors_from(gradients, "grad_outputs"),
                          .retain_graph = retain_graph,
                          .create_graph = create_graph,
                          .allow_unused = allow_unused || materialize_grads});
  for (size_t i = 0; materialize_grads && i < results.size(); ++i) {
    if (!results[i].defined())
      results[i] = to_device(zeros(wanted[i].shape(), wanted[i].dtype()), wanted[i].device());
  }
  for (const Tensor& gradient : results) present_gradient(gradient);
  return to_tuple(results);
}

nb::object run_checkpoint(const nb::callable& function, const nb::tuple& arguments,
                          const nb::dict& keywords) {
  Tensors inputs;
  for (const nb::object& given : {nb::object(arguments), keywords.attr("values")()}) {
    for (const nb::handle value : given) {
      if (const Tensor* tensor = find_tensor(value)) inputs.push_back(*tensor);
    }
  }
  nb::object result;
  const auto run = [=] { return function(*arguments, **keywords); };
  autograd::checkpoint([&] { result = run(); }, run, inputs);
  return result;
}

std::string describe_call_site() {
  constexpr int kMaxFrames = 8;
  const nb::object lines =
      nb::module_::import_("traceback").attr("format_stack")("limit"_a = kMaxFrames);
  return nb::cast<std::string>(nb::str("").attr("join")(lines).attr("rstrip")());
}

void bind_node(nb::module_& module) {
  nb::class_<NodeObject>(module, "Node",
                         "One recorded call. A Python Function's has its Context's attributes.")
      .def(
          "name", [](const NodeObject& self) { return self.node->name(); },
          "The name of the recorded call, such as 'MulFunction'.")
      .def_prop_ro(
          "next_functions",
          [](const NodeObject& self) {
            nb::list edges;
            for (const autograd::Edge& edge : self.node->inputs)
              edges.append(nb::make_tuple(node_of(edge), edge.output));
            return nb::tuple(edges);
          },
          nb::sig("def next_functions(self) -> tuple[tuple[Node | None, int], ...]"),
          "For each input, the node that produced it and which of its outputs it was.\n\n"
          "The node is None for an input that requires no gradient.")
      .def(
          "__getattr__",
          [](const NodeObject& self, const nb::str& name) {
            if (const auto* function = dynamic_cast<PythonNode*>(self.node.get()))
              return nb::getattr(function->context(), name);
            if (self.node->is_leaf() && std::string_view(name.c_str()) == "variable") {
              const std::shared_ptr<TensorImpl> leaf = self.node->outputs[0].grad_owner.lock();
              if (leaf) return wrap(Tensor(leaf));
            }
            throw nb::attribute_error(
                fmt::format("{} has no attribute '{}'", self.node->name(), name.c_str()).c_str());
          },
          nb::sig("def __getattr__(self, name: str, /) -> typing.Any"))
      .def(
          "__eq__",
          [](const NodeObject& self, nb::handle other) {
            return nb::isinstance<NodeObject>(other) &&
                   nb::cast<NodeObject&>(other).node == self.node;
          },
          nb::arg().none())
      .def("__hash__",
           [](const NodeObject& self) { return reinterpret_cast<uintptr_t>(self.node.get()) / 16; })
      .def("__repr__", [](const NodeObject& self) { return "<" + self.node->name() + ">"; });

  nb::class_<HookHandle>(
      module, "HookHandle",
      "What registering a hook returns. As a context manager, it removes the hook on exit.")
      .def(
          "remove", [](const HookHandle& self) { self.remove(); }, "Removes the hook.")
      .def("__enter__", [](const HookHandle& self) { return self; })
      .def("__exit__", [](const HookHandle& self, const nb::args&) { self.remove(); });
}

void bind_tensor_methods() {
  const auto hook_adder = [](bool is_after_accumulation) {
    return [is_after_accumulation](const Tensor& x,
                                   const nb::typed<nb::callable, nb::object(Tensor)>& hook) {
      return HookHandle{autograd::add_hook(x, PythonHook{hook, {}}, is_after_accumulation)};
    };
  };
  tensor_class()
      .def_prop_rw(
          "requires_grad", [](const Tensor& x) { return x.requires_grad(); },
          [](const Tensor& x, bool value) { x.set_requires_grad(value); },
          "Whether operators on this tensor are recorded, so that backward can find its gradient.")
      .def(
          "requires_grad_", [](const Tensor& x, bool value) { return x.set_requires_grad(value); },
          "requires_grad"_a = true, "Sets `requires_grad`, and returns the tensor.")
      .def_prop_rw(
          "grad",
          [](const Tensor& x) {
            const Tensor gradient = x.grad();
            present_gradient(gradient, &x);
            return std::optional(gradient);
          },
          [](const Tensor& x, const std::optional<Tensor>& value) {
            x.set_grad(value.value_or(Tensor()));
          },
          nb::for_setter(nb::arg("value").none()),
          "The sum of the gradients that backward passes have left here, or None.")
      .def_prop_rw(
          "data", [](const Tensor& x) { return x.detach(); },
          [](const Tensor& x, const TensorObject& value) {
            autograd::set_data(x, value.tensor());
            track(x);
          },
          "The tensor without its history, as `detach` gives it.\n\n"
          "Assigning to it points this tensor at the memory of another, and records nothing.")
      .def_prop_ro(
          "grad_fn",
          [](const Tensor& x) {
            return autograd::is_leaf(x) ? std::nullopt : node_of(x.impl().history);
          },
          "The `Node` of the recorded call that produced the tensor, or None for a leaf.")
      .def_prop_ro("is_leaf", autograd::is_leaf,
                   "Whether the tensor is not the result of a recorded call.")
      .def_prop_ro(
          "retains_grad", [](const Tensor& x) { return x.impl().retains_grad; },
          "Whether `retain_grad` was called on this tensor, which is not a leaf.")
      .def_prop_ro(
          "_version",
          [](const Tensor& x) { return x.impl().storage ? x.impl().storage->version() : 0; })
      .def("retain_grad", autograd::retain_grad,
           "Makes backward fill `grad` of a tensor that is not a leaf.")
      .def(
          "detach_",
          [](const Tensor& x) {
            autograd::cut_history(x);
            return x;
          },
          "Drops the tensor's history in place, and returns the tensor.")
      .def("register_hook", hook_adder(false), "hook"_a,
           "Calls `hook(grad)` in each backward pass. A tensor that it returns replaces the "
           "gradient.")
      .def("register_post_accumulate_grad_hook", hook_adder(true), "hook"_a,
           "Calls `hook(tensor)` once a pass has added to this leaf's `grad`.")
      .def("backward", run_backward, "gradient"_a = nb::none(), "retain_graph"_a = nb::none(),
           "create_graph"_a = false, "inputs"_a = nb::none(),
           "Adds to `grad` of the leaves that this tensor was computed from, or of `inputs`.");
}

void bind_forward_mode(nb::module_& module) {
  module.def("_make_variable", autograd::make_variable);
  module.def("_reaches_before", [](nb::handle tensors, const Tensor& variable) {
    return autograd::reaches_before(tensors_from(tensors, "outputs"), variable);
  });
  module.def("_linearize", [](nb::handle outputs, nb::handle inputs, nb::handle placeholders) {
    return to_tuple(autograd::linearize(tensors_from(outputs, "outputs"),
                                        tensors_from(inputs, "inputs"),
                                        tensors_from(placeholders, "placeholders")));
  });
  module.def("_recording_gaps", [] { return recording_gaps; });
}

}  // namespace

void bind_autograd(nb::module_& module) {
  module.def("_unchecked_alias", autograd::unchecked_alias);
  bind_node(module);
  bind_tensor_methods();
  module.def("_share_gradient_among_hooks", autograd::share_gradient_among_hooks);
  bind_forward_mode(module);
  module.def("backward", run_backward, "tensors"_a, "grad_tensors"_a = nb::none(),
             "retain_graph"_a = nb::none(), "create_graph"_a = false, "inputs"_a = nb::none(),
             "Tensor.backward for several outputs at once.");
  module.def(
      "grad",
      [](nb::handle outputs, nb::handle inputs, nb::handle gradients,
         std::optional<bool> retain_graph, bool create_graph, bool allow_unused,
         bool materialize_grads) {
        return nb::typed<nb::tuple, Tensor, nb::ellipsis>(
            run_grad(outputs, inputs, gradients, retain_graph, create_graph, allow_unused,
                     materialize_grads));
      },
      "outputs"_a, "inputs"_a, "grad_outputs"_a = nb::none(), "retain_graph"_a = nb::none(),
      "create_graph"_a = false, nb::kw_only(), "allow_unused"_a = false,
      "materialize_grads"_a = false,
      "Returns the gradient of each input, and leaves `grad` as it is.");
  module.def(
      "to_dot",
      [](nb::handle outputs, const std::optional<std::map<std::string, Tensor>>& names) {
        return autograd::to_dot(tensors_from(outputs, "outputs"),
                                names.value_or(std::map<std::string, Tensor>()));
      },
      "outputs"_a, "names"_a = nb::none(),
      "The graph behind the outputs in Graphviz's DOT language. `names` label tensors in it.");
  module.def("is_grad_enabled", is_grad_enabled,
             "Whether this thread records its operator calls for backward.");
  module.def("is_anomaly_enabled", autograd::is_anomaly_mode,
             "Whether anomaly detection is on; see `detect_anomaly`.");
  module.def("_after_backward", autograd::after_backward,
             nb::sig("def _after_backward(action: collections.abc.Callable[[], None], /) -> None"));
  module.def("_set_grad_enabled", [](bool enabled) {
    if (!enabled && is_grad_enabled()) ++recording_gaps;
    set_grad_enabled(enabled);
  });
  module.def("_set_anomaly_enabled", [](bool enabled) {
    autograd::set_anomaly_mode(enabled ? describe_call_site : nullptr);
  });
  module.def(
      "_checkpoint", run_checkpoint,
      nb::sig("def _checkpoint(function: object, args: object, kwargs: object, /) -> typing.Any"));
}

}  // namespace upslope::python
