#pragma once

#include <unordered_map>

#include "graph/builder.h"
#include "ops/dispatch/custom.h"

namespace upslope {

// Turns eager code into a graph by tracing it.
//
// The code runs on proxy tensors. Each call on them is recorded as a node, and is also run on
// example data. The examples have real strides, so they show which results are views.
//
// A graph has no mutation, so in-place writes are functionalized: a write to a view gives its base
// a new value, and the base's other views are taken again when they are next used.
class Exporter final : public EagerTracer {
 public:
  explicit Exporter(CustomOperators custom) : custom_(std::move(custom)) {}

  // Returns a proxy. Each named size in `shape` takes its example value from `example`.
  Tensor add_input(const std::string& name, const Shape& shape, const Tensor& example);
  void add_output(const std::string& name, const Tensor& tensor);
  Graph finish() { return builder_.finish(); }

  const CustomOperators& custom_operators() const { return custom_; }

  Tensors record(const Op& op, TensorSpan inputs, const Attrs& attrs) override;
  Dim new_size() override { return builder_.new_size(); }
  void write(const Tensor& target, const Tensor& value) override;
  Tensor adopt(const Tensor& fresh) override;
  Tensor known(const Tensor& tensor) override;
  Tensor example_of(const Tensor& tensor) override;
  Tensors apply(TensorSpan inputs, FunctionRef<Tensors(TensorSpan)> function) override;

 private:
  struct State;
  using StatePtr = std::shared_ptr<State>;
  using Function = FunctionRef<Tensors(TensorSpan)>;

  Tensor proxy(StatePtr state) const;
  // The state of a proxy, or of a captured tensor with data, after all writes to its base so far.
  StatePtr state_of(const Tensor& tensor);
  // Takes the view again if its base has been written to.
  void refresh(State& view);
  // Makes one call on the examples and on the graph's values, and returns proxies for the results.
  // With `can_fold`, a call on constants alone is not recorded: its results become constants.
  Tensors run_both(TensorSpan inputs, Function on_examples, Function on_values, bool can_fold);

  CustomOperators custom_;
  uint64_t trace_ = new_trace();
  DimBindings example_sizes_;
  int64_t node_count_ = 0;
  std::unordered_map<std::shared_ptr<TensorImpl>, StatePtr> captured_;
  GradMode unrecorded_{false};
  GraphBuilder builder_;
  TracerScope scope_{this};
};

}  // namespace upslope
