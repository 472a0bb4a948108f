#pragma once

#include <unordered_map>

#include "graph/builder.h"
#include "ops/dispatch/custom.h"

namespace upslope {

// Turns eager code into a graph. The code gets stand-ins, and each call on them is both recorded
// and run on examples, which show what is a view of what. A write gives the base a new value, and
// its other views are taken again when they are next used.
class Exporter final : public EagerTracer {
 public:
  explicit Exporter(CustomOperators custom) : custom_(std::move(custom)) {}

  // Each of the shape's names takes its value from the example.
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
  // Up to date with the writes to its base.
  StatePtr state_of(const Tensor& tensor);
  void refresh(State& view);
  Tensors run_both(TensorSpan inputs, Function on_examples, Function on_values, bool is_fixed);

  CustomOperators custom_;
  uint64_t trace_ = new_trace();
  DimBindings example_sizes_;
  int64_t nodes_ = 0;
  std::unordered_map<std::shared_ptr<TensorImpl>, StatePtr> captured_;
  GradMode unrecorded_{false};
  GraphBuilder builder_;
  TracerScope scope_{this};
};

}  // namespace upslope
