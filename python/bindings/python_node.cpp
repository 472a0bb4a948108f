#include <algorithm>

#include "bindings/context.h"
#include "bindings/memory_order.h"
#include "ops/dispatch/devices.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

bool is_sequence(nb::handle value) {
  return PyTuple_Check(value.ptr()) || PyList_Check(value.ptr());
}
bool is_container(nb::handle value) { return is_sequence(value) || PyDict_Check(value.ptr()); }

nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

// Adds the tensors in nested lists, tuples and dicts. The outline is None where there are none.
nb::object outline_of(nb::handle value, Tensors& tensors, int depth = 0) {
  constexpr int kMaxDepth = 64;
  if (const Tensor* tensor = find_tensor(value)) {
    tensors.push_back(*tensor);
    return nb::int_(tensors.size() - 1);
  }
  if (!is_container(value)) return nb::none();
  if (depth > kMaxDepth) fail("an argument or a result of a Function contains itself");
  const size_t before = tensors.size();
  nb::object outline = is_sequence(value) ? nb::object(nb::list()) : nb::dict();
  if (is_sequence(value)) {
    for (PyObject* item : items_of(value))
      nb::borrow<nb::list>(outline).append(outline_of(item, tensors, depth + 1));
  } else {
    for (const auto [key, item] : nb::borrow<nb::dict>(value))
      outline[key] = outline_of(item, tensors, depth + 1);
  }
  return tensors.size() == before ? nb::none() : outline;
}

// The outline's lists and dicts, with `item(number)` in place of each number.
nb::object fill_outline(nb::handle outline, FunctionRef<nb::object(size_t)> item) {
  if (outline.is_none()) return nb::none();
  if (nb::isinstance<nb::int_>(outline)) return item(nb::cast<size_t>(outline));
  if (is_sequence(outline)) {
    nb::list filled;
    for (PyObject* part : items_of(outline)) filled.append(fill_outline(part, item));
    return nb::borrow(filled);
  }
  const nb::dict filled;
  for (const auto [key, part] : nb::borrow<nb::dict>(outline))
    filled[key] = fill_outline(part, item);
  return nb::borrow(filled);
}

thread_local const PythonNode* node_in_jvp = nullptr;

// Gives a variable its present value again when the scope ends.
template <typename T>
class Restoring {
 public:
  explicit Restoring(T& variable) : variable_(variable), value_(variable) {}
  Restoring(const Restoring&) = delete;
  Restoring& operator=(const Restoring&) = delete;
  ~Restoring() { variable_ = value_; }

 private:
  T& variable_;
  T value_;
};

nb::object call(nb::handle function, nb::handle context, Objects arguments,
                nb::handle keywords = {}) {
  const Restoring gaps(recording_gaps);
  SmallVector<PyObject*, 8> all;
  if (context.is_valid()) all.push_back(context.ptr());
  all.append(arguments.begin(), arguments.end());
  const size_t positional = all.size();
  nb::object names;
  if (keywords.is_valid()) {
    names = nb::tuple(keywords);
    for (const auto [name, value] : nb::borrow<nb::dict>(keywords)) all.push_back(value.ptr());
  }
  nb::object result =
      nb::steal(PyObject_Vectorcall(function.ptr(), all.data(), positional, names.ptr()));
  if (!result.is_valid()) throw nb::python_error();
  return result;
}

// An output may be a copy of forward's result, and must then appear in the same order.
nb::object wrap_output(Tensor output, const Tensor& result) {
  present(output, ResultOrder::like_inputs, std::array{&result});
  return wrap(std::move(output));
}

}  // namespace

std::shared_ptr<PythonNode> ContextObject::lock() const {
  std::shared_ptr<PythonNode> locked = node.lock();
  if (!locked) fail("this Context's call is over, and its graph has been freed");
  return locked;
}

std::string PythonNode::name() const {
  if (function_.is_none()) return "Context";
  // A static method is known by its class.
  std::string name = nb::str(nb::getattr(function_, "__qualname__", function_)).c_str();
  if (!function_.is_type() && name.ends_with(".backward") && !name.ends_with(">.backward"))
    name.resize(name.rfind('.'));
  return name.substr(name.rfind('.') + 1);
}

void PythonNode::release_saved() {
  FunctionNode::release_saved();
  variables_.release();
  attributes_.release();
}

void PythonNode::visit_objects(ObjectVisitor visit) const {
  for (const nb::handle object : {function_, context_, plain_variables_}) visit(object);
  variables_.visit_objects(visit);
  attributes_.visit_objects(visit);
}

Tensors PythonNode::flatten_arguments(Objects arguments) {
  Tensors tensors;
  for (PyObject* value : arguments) {
    Argument argument{Argument::Kind::other, tensors.size(), {}};
    if (const Tensor* tensor = find_tensor(value)) {
      argument.kind = Argument::Kind::tensor;
      tensors.push_back(*tensor);
    } else if (nb::object outline = outline_of(value, tensors); !outline.is_none()) {
      argument = {Argument::Kind::container, argument.first_input, std::move(outline)};
    } else {
      tensors.push_back({});
    }
    arguments_.push_back(std::move(argument));
  }
  return tensors;
}

nb::object PythonNode::apply(nb::handle function, Objects arguments, nb::dict* keywords) {
  static const nb::handle forward = interned("forward");
  static const nb::handle has_setup = interned("_has_setup_context");
  static const nb::handle has_jvp = interned("_has_jvp");
  const bool sets_up_apart = nb::getattr(function, has_setup).ptr() == Py_True;
  const auto node = autograd::make_node<PythonNode>(function);
  nb::object positional;
  nb::object keyword_only;
  const bool is_symbolic = eager_tracer() != nullptr && nb::hasattr(function, "symbolic");
  Items bound_arguments;
  if (sets_up_apart || keywords != nullptr || is_symbolic) {
    nb::list given;
    for (PyObject* argument : arguments) given.append(nb::handle(argument));
    const nb::object bound =
        function.attr("_bind")(given, keywords != nullptr ? *keywords : nb::dict());
    positional = nb::cast<nb::tuple>(bound[0]);
    keyword_only = nb::cast<nb::dict>(bound[1]);
    arguments = bound_arguments = items_of(positional);
    if (holds_tensor_needing_gradient(keyword_only)) {
      fail("{}: a tensor that requires a gradient cannot be a keyword-only argument", node->name());
    }
  }
  if (is_symbolic) return function.attr("_apply_symbolic")(positional, keyword_only);
  static const nb::handle context_type = nb::type<ContextObject>();
  node->context_ = nb::inst_alloc(context_type);
  new (nb::inst_ptr<ContextObject>(node->context_)) ContextObject{node, nullptr, 0};
  nb::inst_mark_ready(node->context_);
  node->served_ = operators_served_by(function);
  Tensors tensors = node->flatten_arguments(arguments);
  if (nb::getattr(function, has_jvp).ptr() == Py_True) node->prepare_for_jvp(tensors);
  node->begin(std::move(tensors));

  nb::object returned;
  {
    const GradMode unrecorded(false);
    const Suspension own_overrides(node->served_);
    returned = call(nb::getattr(function, forward), sets_up_apart ? nb::handle() : node->context_,
                    arguments, keyword_only);
    if (sets_up_apart) function.attr("setup_context")(node->context_, positional, returned);
  }
  node->seal_context();
  return node->deliver(returned);
}

void PythonNode::prepare_for_jvp(const Tensors& tensors) {
  if (!is_grad_enabled()) return;
  for (const Tensor& tensor : tensors) {
    std::optional<Output>& type = input_types_.emplace_back();
    if (tensor.defined() && is_floating(tensor.dtype()))
      type = Output{.dtype = tensor.dtype(), .shape = tensor.shape(), .device = &device_of(tensor)};
  }
}

void PythonNode::seal_context() {
  if (!is_recording()) return;
  static const DictSlot attributes(nb::type<ContextObject>());
  if (PyObject* values = attributes.of(context_))
    attributes_.take_from(*this, nb::borrow<nb::dict>(values));
  if (plain_variables_) variables_.take_from(*this, nb::borrow<nb::dict>(plain_variables_));
}

nb::object PythonNode::deliver(const nb::object& returned) {
  if (const Tensor* tensor = find_tensor(returned))
    return wrap_output(std::move(finish({tensor, 1})[0]), *tensor);

  const nb::tuple values = is_sequence(returned) ? nb::tuple(returned) : nb::make_tuple(returned);
  Tensors results;
  for (const nb::handle value : values) {
    const Tensor* tensor = find_tensor(value);
    results.push_back(tensor != nullptr ? *tensor : Tensor());
    is_tensor_output_.push_back(tensor != nullptr);
    Tensors nested;
    if (tensor == nullptr && is_recording()) outline_of(value, nested);
    if (std::ranges::any_of(nested,
                            [](const Tensor& inner) { return is_floating(inner.dtype()); })) {
      fail(
          "{}: forward returned tensors inside a {}, where they would get no gradient; return "
          "them as separate results",
          name(), type_name_of(value));
    }
  }
  const Tensors outputs = finish(results);
  if (!is_sequence(returned)) return returned;
  nb::list delivered;
  for (size_t i = 0; i < outputs.size(); ++i)
    delivered.append(outputs[i].defined() ? wrap_output(outputs[i], results[i])
                                          : nb::borrow(values[i]));
  if (PyList_Check(returned.ptr())) return nb::borrow(delivered);
  return nb::hasattr(returned, "_make") ? returned.attr("_make")(delivered) : nb::tuple(delivered);
}

void PythonNode::adopt_result(const Tensor& result, nb::handle context, nb::handle backward,
                              nb::handle arguments) {
  if (is_finished()) return adopt(result, {});
  function_ = nb::borrow(backward);
  context_ = nb::borrow(context);
  backward_risk_.emplace();
  const Tensors tensors = flatten_arguments(items_of(arguments));
  seal_context();
  adopt(result, tensors);
}

nb::tuple PythonNode::needs_input_grad() const {
  SmallVector<bool, 8> needs;
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const size_t end = i + 1 < arguments_.size() ? arguments_[i + 1].first_input : inputs.size();
    needs.push_back(false);
    for (size_t input = arguments_[i].first_input; input < end; ++input)
      needs.back() |= needs_gradient(input);
  }
  return to_tuple(needs);
}

void PythonNode::save_in(SmallVector<Saved, 2>& list, Objects values) {
  for (const nb::handle value : values) {
    if (const Tensor* tensor = find_tensor(value)) {
      list.push_back({keep({*tensor}), {}});
    } else if (is_atom(value)) {
      list.push_back({0, nb::borrow(value)});
    } else {
      fail(
          "{}: save_for_backward takes tensors, numbers and None, not {}; keep that with "
          "save_variable or as an attribute",
          name(), type_name_of(value));
    }
  }
}

nb::tuple PythonNode::saved_tensors() const {
  SmallVector<nb::object, 4> values;
  const bool is_for_jvp = !listed_for_jvp_.empty() && is_running_jvp();
  for (const auto& [slot, other] : is_for_jvp ? listed_for_jvp_ : listed_)
    values.push_back(other ? other : wrap(read(slot)));
  return to_tuple(values);
}

bool PythonNode::is_running_jvp() const { return node_in_jvp == this; }

void PythonNode::save_variable(nb::handle name, nb::handle value) {
  if (!plain_variables_) plain_variables_ = nb::dict();
  plain_variables_[name] = value;
  variables_.note_assignment(*this, name, value);
}

nb::dict PythonNode::saved_variables() {
  if (!plain_variables_) plain_variables_ = nb::dict();
  if (variables_.empty()) return nb::borrow<nb::dict>(plain_variables_);
  nb::dict values;
  variables_.add_all_to(*this, values);
  values.update(plain_variables_);
  return values;
}

Tensors PythonNode::run_backward(const autograd::Step& step) {
  static const nb::handle backward = interned("backward");
  SmallVector<nb::object, 2> grads;
  SmallVector<PyObject*, 2> pointers;
  for (size_t i = 0; i < step.grads.size(); ++i) {
    present_gradient(step.grads[i]);
    grads.push_back(is_tensor_output_.empty() || is_tensor_output_[i]
                        ? wrap(std::move(step.grads[i]))
                        : nb::none());
    pointers.push_back(grads.back().ptr());
  }
  const Suspension own_overrides(served_);
  const nb::object returned =
      call(function_.is_type() ? nb::getattr(function_, backward) : function_, context_, pointers);

  // The gradients of a sole list may come as that list, with no tuple round it.
  PyObject* const whole = returned.ptr();
  const Items parts = is_sequence(returned) ? items_of(returned) : Items{whole};
  Objects values = parts;
  if (arguments_.size() == 1 && arguments_[0].kind == Argument::Kind::container &&
      !values.empty() && (values.size() > 1 || find_tensor(values[0]) != nullptr)) {
    values = {&whole, 1};
  }
  while (values.size() > arguments_.size() && values.back() == Py_None)
    values = values.first(values.size() - 1);
  check_count(values.size(), arguments_.size());
  Tensors gradients(inputs.size());
  for (size_t i = 0; i < values.size(); ++i) read_gradient(i, values[i], gradients);
  return gradients;
}

nb::object PythonNode::tangent_for(size_t input, Tensor tangent) const {
  const std::optional<Output>& type = input_types_[input];
  if (!tangent.defined() && type && materializes_grads)
    tangent = to_device(zeros(type->shape, type->dtype), *type->device);
  if (!tangent.defined()) return nb::none();
  present_gradient(tangent);
  return wrap(std::move(tangent));
}

Tensors PythonNode::run_jvp(const autograd::Step& step) {
  if (input_types_.empty()) return FunctionNode::run_jvp(step);
  const auto take = [&](size_t input) { return tangent_for(input, std::move(step.grads[input])); };
  nb::list given;
  for (const auto& [kind, input, outline] : arguments_)
    given.append(kind == Argument::Kind::container ? fill_outline(outline, take) : take(input));

  const Suspension own_overrides(served_);
  const Restoring outer(node_in_jvp);
  node_in_jvp = this;
  const nb::object returned = call(function_.attr("jvp"), context_, items_of(given));
  const nb::tuple values = is_sequence(returned) ? nb::tuple(returned) : nb::make_tuple(returned);
  if (values.size() != outputs.size()) {
    fail(
        "{}: jvp returned {} tangent(s), but forward returned {} value(s); return one for each, "
        "and None where there is no tangent",
        name(), values.size(), outputs.size());
  }
  Tensors tangents;
  for (const nb::handle value : values) {
    const Tensor* tangent = find_tensor(value);
    if (tangent == nullptr && !value.is_none())
      fail("{}: jvp returned {}, not a tensor or None", name(), type_name_of(value));
    tangents.push_back(tangent != nullptr ? *tangent : Tensor());
  }
  return tangents;
}

void PythonNode::read_gradient(size_t argument, nb::handle value, Tensors& gradients) const {
  const auto& [kind, input, outline] = arguments_[argument];
  if (kind == Argument::Kind::container) return read_nested(argument, outline, value, gradients);
  if (value.is_none()) return;
  const Tensor* gradient = find_tensor(value);
  if (gradient == nullptr) {
    fail("{}: backward returned {} for argument {}, not a tensor or None", name(),
         type_name_of(value), argument);
  }
  if (kind == Argument::Kind::tensor) {
    gradients[input] = *gradient;
  } else if (served_.empty()) {  // an override cannot know that `x + 2` will bring it a number
    fail(
        "{}: backward returned a gradient for argument {}, which is not a tensor; return None "
        "there",
        name(), argument);
  }
}

void PythonNode::read_nested(size_t argument, nb::handle outline, nb::handle value,
                             Tensors& gradients) const {
  if (outline.is_none()) return;
  if (nb::isinstance<nb::int_>(outline)) {
    const Tensor* gradient = find_tensor(value);
    if (gradient != nullptr) gradients[nb::cast<size_t>(outline)] = *gradient;
    if (gradient != nullptr || value.is_none()) return;
  } else if (value.is_none()) {
    // What a PyTorch Function must return here, so it cannot be taken to mean zeros.
    bool is_needed = false;
    const auto check = [&](const auto& self, nb::handle part) -> void {
      if (nb::isinstance<nb::int_>(part))
        is_needed = is_needed || needs_gradient(nb::cast<size_t>(part));
      if (!is_container(part)) return;
      for (const nb::handle item : is_sequence(part) ? nb::borrow(part) : part.attr("values")())
        self(self, item);
    };
    check(check, outline);
    if (!is_needed) return;
  } else if (is_sequence(outline) && is_sequence(value) && nb::len(outline) == nb::len(value)) {
    for (size_t i = 0; i < nb::len(outline); ++i)
      read_nested(argument, item_at(outline, i), item_at(value, i), gradients);
    return;
  } else if (PyDict_Check(outline.ptr()) && PyDict_Check(value.ptr())) {
    for (const auto [key, part] : nb::borrow<nb::dict>(outline)) {
      if (part.is_none()) continue;
      read_nested(argument, part, value.attr("get")(key, nb::ellipsis()), gradients);
    }
    return;
  }
  fail(
      "{}: argument {} holds tensors that require gradients, so backward must return a list or "
      "dict of the same form for it, with a gradient or None for each; or pass them as separate "
      "arguments",
      name(), argument);
}

}  // namespace upslope::python
