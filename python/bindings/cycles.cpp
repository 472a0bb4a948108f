#include "bindings/cycles.h"

#include <unordered_map>

#include "bindings/context.h"
#include "bindings/memory_order.h"

namespace upslope::python {
namespace {

// The collector comes often while a long graph grows. What lies further back counts as in use.
constexpr size_t kMaxNodesWalked = 4096;

void visit_objects_of(const autograd::Node& node, ObjectVisitor visit) {
  if (const auto* function = dynamic_cast<const PythonNode*>(&node)) function->visit_objects(visit);
  if (node.find_extras() == nullptr) return;
  for (const auto& [key, listener] : node.find_extras()->listeners) {
    if (const auto* hook = listener.hook.target<PythonHook>()) visit(hook->function);
  }
}

// The tensor answers for the nodes that would be freed with it: those to which every reference
// comes from the tensor or from another such node.
void visit_owned_graph(const Tensor& tensor, ObjectVisitor visit) {
  std::vector<const autograd::Node*> owned;
  std::unordered_map<const autograd::Node*, long> references;
  const auto count = [&](const std::shared_ptr<autograd::Node>& node) {
    if (node && (node.use_count() == 1 || ++references[node.get()] == node.use_count())) {
      owned.push_back(node.get());
    }
  };
  count(tensor.impl().history.node);
  if (tensor.impl().base.use_count() == 1) count(tensor.impl().base->history.node);
  for (size_t index = 0; index < std::min(owned.size(), kMaxNodesWalked); ++index) {
    visit_objects_of(*owned[index], visit);
    owned[index]->for_each_reference(count);
  }
}

}  // namespace

Tensor PythonHook::operator()(const Tensor& gradient) const {
  present_gradient(gradient);
  const nb::object result = function(gradient);
  if (result.is_none()) return {};
  if (const Tensor* replacement = find_tensor(result)) return *replacement;
  fail("a hook must return a tensor or None, not {}", type_name_of(result));
}

int traverse_tensor(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(attributes_of_tensor(self));
  const Tensor* tensor = CycleRisk::exists() ? find_tensor(self) : nullptr;
  if (tensor == nullptr || tensor->shared_impl().use_count() != 1) return 0;
  int status = 0;
  visit_owned_graph(*tensor, [&](nb::handle object) {
    if (object.is_valid() && status == 0) status = visit(object.ptr(), arg);
  });
  return status;
}

// Every such cycle also has a dict, a list or a cell, and clearing that breaks it.
int clear_tensor(PyObject* self) {
  Py_CLEAR(attributes_of_tensor(self));
  return 0;
}

}  // namespace upslope::python
