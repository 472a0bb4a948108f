// The symbolic sizes of a trace, and what the traced code has assumed about them.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "core/shape.h"
#include "jit/host.h"

namespace upslope::jit {

// A condition on the sizes of a call.
struct SizeGuard {
  Dim gap;
  bool tests_zero = false;  // otherwise, whether the gap is positive
  bool outcome = true;

  bool holds(DimBindings& sizes) const;
  std::string describe() const;
  bool operator==(const SizeGuard&) const = default;
};

class SymbolicSizes {
 public:
  explicit SymbolicSizes(Refusal& refusal) : refusal_(refusal) {}

  // A name for an input's size. Sizes that are equal in this call get one name, so that operators
  // know that they fit. 0 and 1 stay numbers, since they broadcast and reshape by rules of their
  // own.
  Dim name_input_size(int64_t example);
  // A name for a size that is read from data. No guard can mention it.
  Dim name_data_size(int64_t example);
  bool has_names() const { return !names_.empty() || !data_names_.empty(); }
  bool has_input_names() const { return !names_.empty(); }
  bool depends_on_data(Dim size) const;
  bool depends_on_data(const Attrs& attrs) const;

  DimBindings& examples() { return examples_; }
  int64_t example_of(Dim size) { return examples_.apply(size).number(); }
  // With the numbers of the names that have been fixed.
  Shape simplified(const Shape& shape) { return fixed_.apply(shape); }

  // The same, and each min or max is replaced by the operand that it is in this call, under a
  // guard. A slice's length then stays a simple sum, which operators can compare.
  Attrs resolved(const Attrs& attrs);

  // As JitTracer's.
  int64_t fix(Dim size);
  bool test(Dim gap, bool tests_zero);
  void fix_all();
  // Keeps each symbolic size at 2 or more, or fixes it if it is less.
  void keep_general(const Shape& shape);

  const std::vector<SizeGuard>& guards() const { return guards_; }

 private:
  Dim resolved(Dim size);
  void refuse_if_from_data(Dim size);

  Refusal& refusal_;
  std::map<int64_t, Dim> names_;  // by example
  Shape data_names_;
  DimBindings examples_;
  DimBindings fixed_;
  std::set<int64_t> general_;  // the codes that keep_general has seen
  std::vector<SizeGuard> guards_;
};

}  // namespace upslope::jit
