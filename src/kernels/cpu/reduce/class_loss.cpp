#include "kernels/cpu/reduce/class_loss.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/threads.h"
#include "kernels/cpu/reduce/reduce_tiling.h"

namespace upslope::cpu {
namespace {

enum Operand : uint8_t { kScores, kTargets, kPeaks, kLogTotals, kLosses, kOperands };
constexpr int64_t kTaskPositions = 4096;

// Each operand with one entry for each position. One that is absent has strides of 0.
LoopNest loops_over(const ClassLossProblem& problem, const Operands& operands) {
  const Layout& targets = operands.inputs[1];
  const Ints axes = axis_range(0, targets.rank());
  const Layout absent = broadcast_layout({}, targets.sizes);
  const auto by_position = [&](size_t input) {
    return input < operands.inputs.size() ? permuted_layout(operands.inputs[input], axes) : absent;
  };
  const Layout all[] = {by_position(0), targets, by_position(3), by_position(4),
                        problem.adds_up ? absent : operands.outputs[0]};
  return {all, axes};
}

template <typename T>
class ClassLossKernel final : public Kernel {
 public:
  ClassLossKernel(const ClassLossProblem& problem, const Operands& operands)
      : problem_(problem),
        classes_(operands.inputs[0].sizes.back()),
        class_stride_(operands.inputs[0].strides.back()),
        weight_stride_(operands.inputs[2].rank() == 0 ? 0 : operands.inputs[2].strides[0]),
        is_weighted_(operands.inputs[2].rank() > 0),
        positions_(operands.inputs[1].count()),
        outer_(loops_over(problem, operands)),
        inner_(take_long_loop(outer_)) {}

  size_t scratch_bytes() const override { return tasks() * sizeof(Totals); }

  void run(const Launch& launch) const override {
    auto* of_task = launch.scratch.host<Totals>();
    parallel_for(tasks(), [&](int64_t task, int) {
      Totals totals;
      const int64_t end = std::min(positions_, (task + 1) * kTaskPositions);
      for (int64_t position = task * kTaskPositions; position < end;) {
        const int64_t first = position % inner_.size;
        const int64_t count = std::min(inner_.size - first, end - position);
        int64_t offsets[kOperands];
        for (int i = 0; i < kOperands; ++i) offsets[i] = first * inner_.strides[i];
        outer_.add_offsets(position / inner_.size, offsets);
        totals += launch.inputs.size() > 3 ? add_up<true>(launch, offsets, count)
                                           : add_up<false>(launch, offsets, count);
        position += count;
      }
      of_task[task] = totals;
    });
    Totals all;
    for (int64_t task = 0; task < tasks(); ++task) all += of_task[task];
    *launch.outputs[1].host<T>() = static_cast<T>(all.weight);
    if (!problem_.adds_up) return;
    *launch.outputs[0].host<T>() =
        static_cast<T>(all.loss / (problem_.takes_mean ? all.weight : 1));
  }

 private:
  struct Totals {
    double loss = 0;
    double weight = 0;

    void operator+=(const Totals& other) {
      loss += other.loss;
      weight += other.weight;
    }
  };

  int64_t tasks() const { return ceil_div(positions_, kTaskPositions); }

  template <bool IsCrossEntropy>
  Totals add_up(const Launch& launch, const int64_t* offsets, int64_t count) const {
    const T* scores = launch.inputs[0].host<T>() + offsets[kScores];
    const int64_t* targets = launch.inputs[1].host<int64_t>() + offsets[kTargets];
    const T* weights = launch.inputs[2].host<T>();
    T* losses = problem_.adds_up ? nullptr : launch.outputs[0].host<T>() + offsets[kLosses];
    const int64_t* strides = inner_.strides.data();
    Totals totals;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t target = targets[i * strides[kTargets]];
      T loss = 0;
      if (target != problem_.ignore_index) {
        if (target < 0 || target >= classes_) {
          fail("{}: the target {} is not one of the {} classes, nor the ignore_index {}",
               problem_.name, target, classes_, problem_.ignore_index);
        }
        const T weight = is_weighted_ ? weights[target * weight_stride_] : 1;
        loss = -scores[i * strides[kScores] + target * class_stride_];
        if constexpr (IsCrossEntropy) {
          loss += launch.inputs[3].host<T>()[offsets[kPeaks] + i * strides[kPeaks]];
          loss += launch.inputs[4].host<T>()[offsets[kLogTotals] + i * strides[kLogTotals]];
          if (weight == 0) loss = 0;  // even for the infinite loss of a score of -inf
        }
        loss *= weight;
        totals += {loss, weight};
      }
      if (losses != nullptr) losses[i * strides[kLosses]] = loss;
    }
    return totals;
  }

  ClassLossProblem problem_;
  int64_t classes_;
  int64_t class_stride_;
  int64_t weight_stride_;
  bool is_weighted_;
  int64_t positions_;
  LoopNest outer_;
  LoopAxis inner_;
};

}  // namespace

KernelPtr prepare_class_loss(const ClassLossProblem& problem, const Operands& operands) {
  const DType dtype = operands.inputs[0].dtype;
  if (operands.inputs[2].rank() > 0 && operands.inputs[2].dtype != dtype) return nullptr;
  if (dtype == DType::float32) return std::make_unique<ClassLossKernel<float>>(problem, operands);
  if (dtype == DType::float64) return std::make_unique<ClassLossKernel<double>>(problem, operands);
  return nullptr;
}

}  // namespace upslope::cpu
