// Lets Python's collector free a cycle that runs through a graph, as when a hook's closure holds
// the tensor that the hook is on.
#pragma once

#include "bindings/casters.h"
#include "core/function_ref.h"

namespace upslope::python {

using ObjectVisitor = FunctionRef<void(nb::handle)>;

// While none of these exists, no graph holds an object that could lead back to it, and the
// collector's walks through graphs are skipped.
class CycleRisk {
 public:
  CycleRisk() { ++count_; }
  CycleRisk(const CycleRisk&) { ++count_; }
  CycleRisk& operator=(const CycleRisk&) = default;
  ~CycleRisk() { --count_; }
  static bool exists() { return count_ > 0; }

 private:
  static inline int64_t count_ = 0;
};

// A hook as a node holds it.
struct PythonHook {
  nb::object function;
  CycleRisk risk;

  Tensor operator()(const Tensor& gradient) const;
};

int traverse_tensor(PyObject* self, visitproc visit, void* arg);
int clear_tensor(PyObject* self);

}  // namespace upslope::python
