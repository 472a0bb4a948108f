#include "bindings/kept_values.h"

#include <algorithm>
#include <unordered_set>

#include "bindings/context.h"
#include "bindings/size.h"

namespace upslope::python {
namespace {

// Deep enough for a module's parameters; past it lies the rest of the program.
constexpr int kMaxDepth = 12;

nb::handle module_type() {
  static const nb::handle type =
      nb::object(nb::module_::import_("upslope.nn").attr("Module")).release();
  return type;
}

PyTypeObject* frame_type() {
  static PyTypeObject* const type = interpreter_type("FrameType");
  return type;
}

PyTypeObject* function_type() {
  static PyTypeObject* const type = interpreter_type("FunctionType");
  return type;
}

class TensorSearch {
 public:
  explicit TensorSearch(FunctionRef<void(const Tensor&)> visit) : visit_(visit) {}

  bool run(nb::handle value) {
    consider(value.ptr());
    for (; !next_.empty() && depth_ < kMaxDepth; ++depth_) {
      for (PyObject* object : std::exchange(next_, {})) open(object);
    }
    return has_objects_;
  }

 private:
  void consider(PyObject* object) {
    if (object == nullptr || is_atom(object)) return;
    if (const Tensor* tensor = find_tensor(object)) return visit_(*tensor);
    if (!PyType_IS_GC(Py_TYPE(object)) || PyType_Check(object) || PyModule_Check(object)) return;
    has_objects_ = has_objects_ || !is_plain_tuple(object);
    if (Py_IS_TYPE(object, frame_type()) || nb::isinstance<ContextObject>(object)) return;
    if (depth_ == 0 || seen_.insert(object).second) next_.push_back(object);
  }

  void open(PyObject* object) {
    if (Py_IS_TYPE(object, function_type())) {  // but not its globals
      consider(nb::getattr(object, "__closure__").ptr());
      return consider(nb::getattr(object, "__defaults__").ptr());
    }
    // A layer updates its own buffers, as when backward runs it again.
    if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(module_type().ptr())))
      seen_.insert(nb::getattr(object, "_buffers", nb::none()).ptr());
    const visitproc add = [](PyObject* child, void* self) {
      static_cast<TensorSearch*>(self)->consider(child);
      return 0;
    };
    reinterpret_cast<traverseproc>(PyType_GetSlot(Py_TYPE(object), Py_tp_traverse))(object, add,
                                                                                    this);
  }

  FunctionRef<void(const Tensor&)> visit_;
  std::vector<PyObject*> next_;
  std::unordered_set<PyObject*> seen_;
  int depth_ = 0;
  bool has_objects_ = false;
};

}  // namespace

bool is_atom(nb::handle value) {
  PyObject* object = value.ptr();
  return object == Py_None || PyLong_Check(object) || PyFloat_Check(object) ||
         PyUnicode_Check(object);
}

bool for_each_held_tensor(nb::handle value, FunctionRef<void(const Tensor&)> visit) {
  // Visited afterwards, since a visit may let another thread change the objects.
  Tensors found;
  const auto collect = [&](const Tensor& tensor) { found.push_back(tensor); };
  const bool has_objects = TensorSearch(collect).run(value);
  for (const Tensor& tensor : found) visit(tensor);
  return has_objects;
}

bool holds_tensor_needing_gradient(nb::handle value) {
  bool holds = false;
  for_each_held_tensor(value,
                       [&](const Tensor& tensor) { holds = holds || tensor.requires_grad(); });
  return holds && is_grad_enabled();
}

void KeptValues::note_assignment(autograd::FunctionNode& node, nb::handle name, nb::handle value) {
  erase(node, name);
  if (!node.is_recording() || node.is_finished() || is_atom(value)) return;
  for_each_held_tensor(value, [&](const Tensor& tensor) {
    if (!node.lies_in_input(tensor)) return;
    assignments_.push_back(
        {nb::borrow(name), tensor.shared_impl(), tensor.impl().storage->version()});
  });
}

bool KeptValues::erase(autograd::FunctionNode& node, nb::handle name) {
  std::erase_if(assignments_, [&](const Assignment& noted) { return noted.name.equal(name); });
  const auto found =
      std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.name.equal(name); });
  if (found == entries_.end()) return false;
  const Entry entry = std::move(*found);  // freed last, since that may run a user's code
  entries_.erase(found);
  for (const Watch& watch : entry.watches) node.release(watch.slot);
  return true;
}

void KeptValues::take_from(autograd::FunctionNode& node, const nb::dict& values) {
  for (const auto [key, value] : values) {
    if (is_atom(value)) continue;
    Entry entry{
        nb::borrow(key), find_tensor(value) != nullptr ? nb::object() : nb::borrow(value), {}};
    const bool has_objects = for_each_held_tensor(value, [&](const Tensor& tensor) {
      autograd::FunctionNode::Kept kept{tensor, /*is_named=*/true};
      for (const auto& [name, assigned, version] : assignments_) {
        if (assigned.lock() == tensor.shared_impl() && name.equal(entry.name))
          kept.version = version;
      }
      entry.watches.push_back({node.keep(std::move(kept)), tensor.shared_impl()});
    });
    if (has_objects || (entry.holder && !entry.watches.empty())) risk_.emplace();
    if (!entry.watches.empty()) entries_.push_back(std::move(entry));
  }
  for (const Entry& entry : entries_) nb::del(values[entry.name]);
  assignments_.clear();
}

nb::object KeptValues::read(const autograd::FunctionNode& node, const Entry& entry) {
  for (const auto& [slot, weak] : entry.watches) {
    Tensor kept = node.read(slot);
    if (!entry.holder) return wrap(std::move(kept));
    // The holder has the tensor itself, which may differ from what was saved of it.
    const Tensor held(weak.lock());
    if (!held.defined() || held.shared_impl() == kept.shared_impl()) continue;
    if (held.impl().storage != kept.impl().storage &&
        autograd::fingerprint(held) != autograd::fingerprint(kept)) {
      fail(
          "{}: a tensor that it kept in '{}' was changed afterwards; keep it with "
          "save_for_backward",
          node.name(), nb::str(entry.name).c_str());
    }
    if (kept.requires_grad() && !held.requires_grad()) node.note_unrecorded_read();
  }
  return entry.holder;
}

nb::object KeptValues::find(const autograd::FunctionNode& node, nb::handle name) const {
  for (const Entry& entry : entries_) {
    if (entry.name.equal(name)) return read(node, entry);
  }
  return {};
}

void KeptValues::add_all_to(const autograd::FunctionNode& node, nb::dict& values) const {
  for (const Entry& entry : entries_) values[entry.name] = read(node, entry);
}

void KeptValues::release() {
  for (Entry& entry : entries_) entry.holder.reset();
}

void KeptValues::visit_objects(ObjectVisitor visit) const {
  for (const Entry& entry : entries_) visit(entry.holder);
}

}  // namespace upslope::python
