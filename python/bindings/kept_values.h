// Guards the tensors that a Function keeps as attributes or variables of its Context.
#pragma once

#include "autograd/function.h"
#include "bindings/cycles.h"

namespace upslope::python {

// A number, a string or None.
bool is_atom(nb::handle value);

// Calls `visit` on each tensor that the value holds: in lists, dicts, attributes or closures.
// Returns whether the value holds anything but atoms, tuples and tensors.
bool for_each_held_tensor(nb::handle value, FunctionRef<void(const Tensor&)> visit);
bool holds_tensor_needing_gradient(nb::handle value);

// One namespace of values. A bare tensor is saved as save_for_backward would. Any other object
// stays as it is, and the tensors in it are checked whenever it is read.
class KeptValues {
 public:
  // During forward this notes the versions of the value's tensors, and later it drops the old
  // value.
  void note_assignment(autograd::FunctionNode& node, nb::handle name, nb::handle value);
  // Returns whether there was one of that name.
  bool erase(autograd::FunctionNode& node, nb::handle name);
  // At the end of forward: moves the values that hold tensors out of `values`.
  void take_from(autograd::FunctionNode& node, const nb::dict& values);

  // Null if there is none of that name.
  nb::object find(const autograd::FunctionNode& node, nb::handle name) const;
  void add_all_to(const autograd::FunctionNode& node, nb::dict& values) const;
  bool empty() const { return entries_.empty(); }

  void release();
  void visit_objects(ObjectVisitor visit) const;

 private:
  struct Watch {
    size_t slot;
    std::weak_ptr<TensorImpl> tensor;
  };
  struct Entry {
    nb::object name;
    nb::object holder;  // null for a bare tensor
    std::vector<Watch> watches;
  };
  struct Assignment {
    nb::object name;
    std::weak_ptr<TensorImpl> tensor;
    uint64_t version;
  };

  static nb::object read(const autograd::FunctionNode& node, const Entry& entry);

  std::vector<Entry> entries_;
  std::vector<Assignment> assignments_;  // of tensors that lie in an input
  std::optional<CycleRisk> risk_;
};

}  // namespace upslope::python
