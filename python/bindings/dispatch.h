// The user's overrides. Each public operator is one object, which the function, the method and the
// Python operator all go through, so an override also reaches names that were imported earlier.
#pragma once

#include "autograd/caller.h"
#include "bindings/casters.h"
#include "bindings/operator_traits.h"

namespace upslope::python {

// A Python object that calls a nanobind function, or the user's override of it.
struct Operator {
  PyObject base;
  vectorcallfunc call;
  PyObject* builtin;
  PyObject* override;  // may be null
  const char* name;
  const char* module;  // the public one in which pickle finds it
  OperatorTraits traits;

  bool is_overridden() const;
  nb::handle object() { return &base; }
};

// Operators last as long as the process. `order` is the usual one in the operator's family.
Operator& make_operator(nb::handle name, const char* module, nb::handle builtin, ResultOrder order);
// Null if the object is something else.
Operator* find_operator(nb::handle object);
// Sets the operator's override, or with None removes it. Returns the previous one, or None.
nb::object set_override(Operator& op, nb::handle override);

// Each calls a Python function so that errors in backward name it, and not the operators inside it.
nb::object call_as_layer(nb::handle name, nb::handle function, nb::handle args, nb::handle kwargs);
nb::object call_as_operator(nb::handle name, nb::handle function, nb::handle args,
                            nb::handle kwargs);

using Operators = SmallVector<const Operator*, 2>;

// The operators whose overrides a Function's own calls must bypass, or it would call itself: those
// that it overrides, and those whose overrides are running on this thread.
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
