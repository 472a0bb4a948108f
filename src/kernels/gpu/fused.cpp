// A fused group on a GPU. The lanes of lanes.h share a row, and pass over it once for each
// reduction that must wait for another, and once more for the outputs that wait for the last. A
// pass computes the elements that it needs again from the inputs, which are then in the cache;
// values for a whole row stay in registers.
//
// All passes are one launch, unless there are so few rows that groups must split them. Then each
// pass is a launch, which begins by merging the partial states of the earlier ones.
#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/gpu/formulas.h"
#include "kernels/gpu/kernels.h"
#include "kernels/gpu/lanes.h"

namespace upslope::gpu {
namespace {

// A group with no reduction is taken as one long row.
Ints row_axes_of(const FusedProblem& problem) {
  return problem.row_axes.empty() ? axis_range(0, std::ssize(problem.sizes)) : problem.row_axes;
}

// The inputs and then the outputs, broadcast to the problem's sizes.
Layouts layouts_of(const FusedProblem& problem, const Operands& operands) {
  Layouts layouts;
  for (const Layout& input : operands.inputs)
    layouts.push_back(broadcast_layout(input, problem.sizes));
  for (const Layout& output : operands.outputs)
    layouts.push_back(broadcast_layout(output, problem.sizes));
  return layouts;
}

// The operand whose order in memory the loops follow: the first that repeats no element.
const Layout& leader_of(const Layouts& layouts) {
  return *std::ranges::min_element(layouts, {}, &Layout::repeats_elements);
}

// In the source, operand i is x{i}. Value n is v{n} in the compute type, and s{n} in its own.
class Fuser {
 public:
  Fuser(const FusedProblem& problem, const Operands& operands)
      : problem_(problem),
        operands_(operands),
        layouts_(layouts_of(problem, operands)),
        axes_(leader_of(layouts_), row_axes_of(problem)),
        rows_(layouts_, axes_.kept),
        elements_(layouts_, axes_.reduced),
        innermost_(elements_.innermost()),
        width_(axes_.is_strided ? 1 : vector_width(innermost_, layouts_[0].count())) {
    elements_.widen(width_);
    for (const Layout& input : operands.inputs) values_.push_back({.varies = varies(input)});
    for (const FusedStep& step : problem.steps) {
      Value value{.step = &step};
      for (const int64_t operand : step.operands) {
        value.varies = value.varies || values_[operand].varies;
        value.pass = std::max(value.pass, values_[operand].pass);
      }
      if (step.reduction) {
        reductions_.push_back(std::ssize(values_));
        value = {.step = &step, .pass = value.pass + 1};
      }
      values_.insert(values_.end(), step.result_count(), value);
      last_pass_ = std::max(last_pass_, value.pass);
    }
  }

  KernelPtr prepare() const {
    const int64_t length = elements_.iterations();
    if (problem_.row_axes.empty()) {
      const Grid grid{
          .outputs = 1, .length = length, .lanes = kGroupSize, .splits = groups_for(length)};
      return sequence_of({dispatch(grid, 0, 0)});
    }
    const Grid grid = grid_for(rows_.iterations(), length, axes_.is_strided, true);
    if (grid.splits == 1) return sequence_of({dispatch(grid, 0, last_pass_)});
    std::vector<std::optional<Dispatch>> dispatches;
    for (int pass = 0; pass <= last_pass_; ++pass) {
      Grid own = grid;
      if (pass == last_pass_ && outputs_of(pass).empty()) own.splits = 1;
      dispatches.push_back(dispatch(own, pass, pass, grid.splits));
    }
    return sequence_of(dispatches, partials_layout(grid.splits).bytes());
  }

 private:
  struct Value {
    const FusedStep* step = nullptr;  // null for an input
    bool varies = false;              // along a row
    int pass = 0;                     // the first that can use it
  };

  // The statements that reach the operands. They name arguments, so each is made once.
  struct Accesses {
    std::string find_row;
    std::string find_element;
    std::vector<std::string> transfers;  // each operand's load or store of `width_` elements
  };

  bool varies(const Layout& operand) const {
    const int64_t missing = std::ssize(problem_.sizes) - operand.rank();
    return problem_.row_axes.empty() || std::ranges::any_of(problem_.row_axes, [&](int64_t axis) {
             return axis >= missing && operand.sizes[axis - missing] > 1;
           });
  }
  int64_t input_count() const { return std::ssize(operands_.inputs); }
  int64_t value_stored_in(int64_t operand) const {
    return problem_.results[operand - input_count()];
  }
  // A State for each reduction, row and split.
  Layout partials_layout(int64_t parts) const {
    return contiguous_layout(problem_.compute,
                             {std::ssize(reductions_), rows_.iterations(), parts, 2});
  }

  // The operands that this pass writes element by element.
  Ints outputs_of(int pass) const {
    Ints outputs;
    for (int64_t i = input_count(); i < std::ssize(layouts_); ++i) {
      const Value& value = values_[value_stored_in(i)];
      if (value.varies && value.pass == pass) outputs.push_back(i);
    }
    return outputs;
  }
  // The first values of the reductions that this pass accumulates.
  Ints reductions_of(int pass) const {
    Ints found;
    for (const int64_t number : reductions_) {
      if (values_[number].pass == pass + 1) found.push_back(number);
    }
    return found;
  }

  Accesses add_operands(Source& source) const {
    Accesses text;
    std::vector<std::string> rows;
    std::vector<std::string> offsets;
    const std::vector<Operand> inputs = inputs_of(operands_);
    for (int64_t i = 0; i < std::ssize(layouts_); ++i) {
      const std::string name = fmt::format("x{}", i);
      const bool is_input = i < input_count();
      source.add_operand(name, is_input ? inputs[i] : output_of(operands_, i - input_count()));
      text.find_row += fmt::format("Index {} = 0; ", rows.emplace_back(name + "_row"));
      text.find_element +=
          fmt::format("Index {} = {}; ", offsets.emplace_back(name + "_at"), rows.back());
      const DType dtype = layouts_[i].dtype;
      text.transfers.push_back(is_input
                                   ? source.load_vector(name, dtype, width_, innermost_.strides[i])
                                   : source.store_vector(name, dtype, width_));
    }
    text.find_row += source.offsets_at("output", rows_, rows);
    text.find_element += source.offsets_at("i", elements_, offsets);
    return text;
  }

  std::string evaluate(const FusedStep& step, const std::string& result) const {
    std::vector<std::string> operands;
    for (const int64_t number : step.operands) operands.push_back(fmt::format("v{}", number));
    return statements_of(*step.program, problem_.compute, operands, result) + " ";
  }

  // Declares s{number} and v{number}, from an expression of type `given`.
  std::string declare(int64_t number, const std::string& expression, DType given) const {
    const FusedStep* step = values_[number].step;
    const DType dtype = step != nullptr ? step->dtype : given;
    return fmt::format("const {1} s{0} = {2}; const Value v{0} = {3};\n", number, type_name(dtype),
                       converted(expression, given, dtype),
                       converted(fmt::format("s{}", number), dtype, problem_.compute));
  }

  // For an input, or a step that does not reduce.
  std::string compute(int64_t number) const {
    const Value& value = values_[number];
    if (value.step == nullptr) {
      return declare(number,
                     value.varies ? fmt::format("x{}_values[k]", number)
                                  : fmt::format("output < outputs ? x{0}[x{0}_row] : 0", number),
                     layouts_[number].dtype);
    }
    const std::string result = fmt::format("r{}", number);
    return evaluate(*value.step, result) + declare(number, result, problem_.compute);
  }

  // The values that vary along a row, and that the pass must compute, in order.
  Ints needed_by(int pass) const {
    std::vector<bool> is_needed(values_.size(), false);
    const auto need_operands = [&](int64_t number) {
      for (const int64_t operand : values_[number].step->operands) is_needed[operand] = true;
    };
    for (const int64_t output : outputs_of(pass)) is_needed[value_stored_in(output)] = true;
    for (const int64_t number : reductions_of(pass)) need_operands(number);
    Ints needed;
    for (int64_t number = std::ssize(values_) - 1; number >= 0; --number) {
      if (!is_needed[number] || !values_[number].varies) continue;
      needed.insert(0, number);
      if (values_[number].step != nullptr) need_operands(number);
    }
    return needed;
  }

  // All of an iteration's loads come before its stores, so an output may lie over an input.
  std::string loop_over_row(int pass, const Accesses& accesses) const {
    std::string loads;
    std::string steps;
    std::string stores;
    for (const int64_t number : needed_by(pass)) {
      if (number < input_count()) loads += accesses.transfers[number];
      steps += compute(number);
    }
    for (const int64_t number : reductions_of(pass)) {
      steps += evaluate(*values_[number].step, fmt::format("r{}", number)) +
               fmt::format("state{0} = merged{0}(state{0}, state_of(r{0}, 0));\n", number);
    }
    for (const int64_t i : outputs_of(pass)) {
      loads += fmt::format("{} x{}_values[{}]; ", type_name(layouts_[i].dtype), i, width_);
      steps += fmt::format("x{}_values[k] = s{}; ", i, value_stored_in(i));
      stores += accesses.transfers[i];
    }
    if (steps.empty()) return "";
    return fmt::format(
        "if (output < outputs) for (Index i = split * lanes + lane; i < length; "
        "i += splits * lanes) {{\n{}\n{}\nfor (int k = 0; k < {}; ++k) {{\n{}}}\n{}}}\n",
        accesses.find_element, loads, width_, steps, stores);
  }

  // The address of a reduction's partial State, as two Values.
  std::string partial_at(int64_t number, std::string_view split) const {
    return fmt::format("(partials + 2 * (({} * outputs + output) * parts + {}))",
                       std::ranges::find(reductions_, number) - reductions_.begin(), split);
  }

  std::string declare_results(int64_t number) const {
    const FusedStep& step = *values_[number].step;
    const std::string state = fmt::format("state{}", number);
    std::string text;
    if (step.reduction == Reduction::mean) text += state + ".value /= (Value)count; ";
    text += declare(number, state + ".value", problem_.compute);
    if (step.result_count() == 2) text += declare(number + 1, state + ".extra", problem_.compute);
    return text;
  }

  // A pass that `is_done` ran in an earlier launch. One that `is_split` ends this launch.
  std::string write_pass(int pass, bool is_done, bool is_split, const Accesses& accesses) const {
    std::string text;
    for (int64_t number = 0; number < std::ssize(values_); ++number) {
      const Value& value = values_[number];
      const bool reduces = value.step != nullptr && value.step->reduction;
      if (value.pass == pass && !value.varies && !reduces) text += compute(number);
    }
    for (const int64_t number : reductions_of(pass)) {
      text += fmt::format("State state{} = {};\n", number,
                          identity_state(*values_[number].step->reduction, problem_.compute));
    }
    if (!is_done) text += loop_over_row(pass, accesses);
    for (const int64_t number : reductions_of(pass)) {
      if (is_done) {
        text += fmt::format(
            "if (output < outputs) for (Index i = lane; i < parts; i += lanes) "
            "state{0} = merged{0}(state{0}, state_of({1}[0], {1}[1]));\n",
            number, partial_at(number, "i"));
      }
      text += merge_lanes(fmt::format("state{}", number), fmt::format("merged{}", number),
                          /*to_all=*/true);
      text += !is_split ? declare_results(number)
                        : fmt::format(
                              "if (output < outputs && lane == 0) "
                              "{{ {1}[0] = state{0}.value; {1}[1] = state{0}.extra; }}\n",
                              number, partial_at(number, "split"));
    }
    return text;
  }

  std::string store_row_values() const {
    std::string stores;
    for (int64_t i = input_count(); i < std::ssize(layouts_); ++i) {
      if (!values_[value_stored_in(i)].varies)
        stores += fmt::format("x{0}[x{0}_row] = s{1}; ", i, value_stored_in(i));
    }
    return fmt::format("if (output < outputs && lane == 0 && split == 0) {{ {}}}\n", stores);
  }

  // One launch, for those passes. Each row has `parts` partial states, if it is split.
  std::optional<Dispatch> dispatch(const Grid& grid, int first, int last, int64_t parts = 0) const {
    Source source(operands_, /*is_specialized=*/true);
    const Accesses accesses = add_operands(source);
    std::string body = add_grid(source, grid) + accesses.find_row;
    std::string functions = state_declarations(problem_.compute, problem_.compute);
    for (const int64_t number : reductions_) {
      functions += merge_function(fmt::format("merged{}", number), *values_[number].step->reduction,
                                  problem_.compute);
    }
    if (!reductions_.empty()) body += "SHARED State states[GROUP_SIZE];\n";
    source.add_value("count", elements_.iterations() * width_);
    if (parts > 0) {
      source.add_value("parts", parts);
      source.add_operand("partials", {{Slot::scratch}, partials_layout(parts)});
    }
    for (int pass = 0; pass <= last; ++pass)
      body += write_pass(pass, pass < first, parts > 0 && pass == last, accesses);
    if (last == last_pass_) body += store_row_values();
    return source.finish(grid.groups(), body, functions);
  }

  const FusedProblem& problem_;
  const Operands& operands_;
  Layouts layouts_;
  SortedAxes axes_;
  LoopNest rows_;
  LoopNest elements_;  // of one row, `width_` at a time
  LoopAxis innermost_;
  int64_t width_;
  std::vector<Value> values_;
  Ints reductions_;  // the number of each one's first value
  int last_pass_ = 0;
};

}  // namespace

KernelPtr prepare_fused(const FusedProblem& problem, const Operands& operands) {
  const auto leaves_rows = [&](const FusedStep& step) {
    return step.reduction && (step.axes != problem.row_axes || step.axes.empty());
  };
  if (std::ranges::any_of(problem.steps, leaves_rows)) return nullptr;
  return Fuser(problem, operands).prepare();
}

}  // namespace upslope::gpu
