// The user's overrides. Each public operator is one object, which the function, the method and the
// Python operator all go through, so an override also reaches names that were imported earlier.
#pragma once

#include "autograd/caller.h"
#include "bindings/casters.h"
#include "bindings/memory_order.h"

namespace upslope::python {

struct Operator {
  PyObject base;
  vectorcallfunc call;
  PyObject* builtin;
  PyObject* override;  // may be null
  const char* name;
  bool allows_writes;
  bool allows_strided_writes;
  ResultOrder order;

  bool is_overridden() const;
  nb::handle object() { return &base; }
};

// Operators last as long as the process. `order` is the usual one in the operator's family.
Operator& make_operator(nb::handle name, nb::handle builtin, ResultOrder order);
// Null if the object is something else.
Operator* find_operator(nb::handle object);
// None removes it. Returns the one that it replaces.
nb::object set_override(Operator& op, nb::handle override);

// Each calls the function, under the name that errors about its steps will give.
nb::object call_as_layer(nb::handle name, nb::handle function, nb::handle args, nb::handle kwargs);
nb::object call_as_operator(nb::handle name, nb::handle function, nb::handle args,
                            nb::handle kwargs);

using Operators = SmallVector<const Operator*, 2>;

// The operators that a Function must reach the built-ins of: those that it overrides, and those
// whose overrides are running on this thread.
Operators operators_served_by(nb::handle function_class);

// While it lives, this thread's calls of these operators reach the built-ins.
class Suspension {
 public:
  explicit Suspension(const Operators& operators);
  Suspension(const Suspension&) = delete;
  Suspension& operator=(const Suspension&) = delete;
  ~Suspension();

 private:
  size_t count_;
};

}  // namespace upslope::python
