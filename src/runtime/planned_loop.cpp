#include "runtime/planned_loop.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/interrupt.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// The most that a stacked output takes before its slices exist. A loop with a condition may end
// long before its maximum number of iterations.
constexpr int64_t kMaxCountedChunkBytes = int64_t{1} << 30;
constexpr int64_t kMaxConditionalChunkBytes = 256 << 10;
// Brief steps do not check for an interrupt, and the work in a GPU's queue cannot be taken back.
constexpr int64_t kIterationsBetweenChecks = 32;

// A stacked output, in chunks. Each further chunk is as long as all before it.
class Stack {
 public:
  Stack(Layout slice, int64_t max_slices, int64_t max_first_bytes, Device& device)
      : slice_(std::move(slice)),
        slice_bytes_(static_cast<int64_t>(slice_.bytes())),
        max_slices_(max_slices),
        first_length_(std::max<int64_t>(max_first_bytes / std::max<int64_t>(slice_bytes_, 1), 1)),
        device_(&device) {}

  // Where the next slice is to be written.
  Address append(Stream& stream) {
    if (count_ == capacity_) add_chunk(stream);
    return chunk_address_ + (count_++ - chunk_start_) * slice_bytes_;
  }

  // All the slices. There must be one.
  Tensor finish() {
    if (count_ < capacity_) chunks_.back() = slice(chunks_.back(), 0, 0, count_ - chunk_start_);
    return chunks_.size() == 1 && count_ == capacity_ ? chunks_[0] : cat(chunks_);
  }

 private:
  void add_chunk(Stream& stream) {
    Ints sizes = slice_.sizes;
    sizes.insert(0, std::min(std::max(first_length_, count_), max_slices_ - count_));
    chunks_.push_back(allocate_tensor(contiguous_layout(slice_.dtype, sizes), *device_));
    stream.wait_for(device_->default_stream());  // where the memory may have been in use
    chunk_address_ = address_of(chunks_.back());
    chunk_start_ = count_;
    capacity_ += sizes[0];
  }

  Layout slice_;
  int64_t slice_bytes_;
  int64_t max_slices_;
  int64_t first_length_;
  Device* device_;
  std::vector<Tensor> chunks_;
  Address chunk_address_;  // of the last chunk
  int64_t chunk_start_ = 0;
  int64_t count_ = 0;
  int64_t capacity_ = 0;
};

bool is_true(const Tensor& constant) {
  return constant.defined() && constant.numel() == 1 && constant.item() != 0;
}

}  // namespace

size_t fed_back_count(const Node& loop) {
  const auto count = static_cast<size_t>(loop.attrs.integer("carried")) + 1;
  if (count == 0 || count >= loop.inputs.size() || count > loop.outputs.size())
    fail("the loop carries more values than it has");
  return count;
}

// The memory of one run of the loop.
class PlannedLoop::Run {
 public:
  Run(const PlannedLoop& loop, const Plan& plan, TensorSpan first_inputs, int64_t max_iterations)
      : loop_(loop), plan_(plan), max_iterations_(max_iterations), results_(plan.outputs.size()) {
    for (const Tensor& input : first_inputs) {
      tensors_.push_back(mirror_on(loop.device_, contiguous(input)));
      inputs_.push_back(address_of(tensors_.back()));
    }
    for (const SlicedInput& sliced : loop.sliced_inputs_) {
      const Layout& whole = layout_of(tensors_[sliced.source]);
      const int64_t count = whole.sizes[0];
      slices_.push_back({count, static_cast<int64_t>(whole.bytes()) / std::max<int64_t>(count, 1)});
      inputs_.push_back({});
    }
    const int64_t chunk_bytes = has_condition() ? kMaxConditionalChunkBytes : kMaxCountedChunkBytes;
    for (const std::optional<size_t> source : std::span(loop.sources_).subspan(loop.fed_back_))
      results_[*source].stack.emplace(plan.outputs[*source], max_iterations, chunk_bytes,
                                      loop.device_);
    for (size_t i = 0; i < results_.size(); ++i) {
      outputs_.push_back({});
      if (results_[i].stack) continue;
      for (size_t turn = 0; turn < 2; ++turn) {
        results_[i].buffers[turn] = allocate_tensor(plan.outputs[i], loop.device_);
        results_[i].addresses[turn] = address_of(results_[i].buffers[turn]);
      }
    }
  }

  void iterate(Address workspace, Stream& stream, const StepObserver* observer) {
    const RunBuffers buffers{.inputs = inputs_, .outputs = outputs_, .workspace = workspace};
    for (uint8_t goes_on = 1; goes_on != 0 && iteration_ < max_iterations_; ++iteration_) {
      if (loop_.reads_iteration_) stream.write(inputs_[0], &iteration_, sizeof(iteration_));
      locate_slices();
      for (size_t i = 0; i < results_.size(); ++i) {
        Result& result = results_[i];
        outputs_[i] =
            result.stack ? result.stack->append(stream) : result.addresses[iteration_ % 2];
      }
      run_steps(plan_, buffers, stream, observer);
      for (size_t i = 0; i < loop_.fed_back_; ++i) {
        if (loop_.sources_[i]) inputs_[1 + i] = outputs_[*loop_.sources_[i]];
      }
      if (has_condition()) stream.read(&goes_on, inputs_[1], 1);
      if ((iteration_ + 1) % kIterationsBetweenChecks != 0) continue;
      stream.synchronize();
      check_interrupt();
    }
  }

  Tensors finish() {
    Tensors finished;
    for (Result& result : results_)
      finished.push_back(result.stack ? result.stack->finish()
                                      : result.buffers[(iteration_ - 1) % 2]);
    Tensors outputs;
    for (size_t i = 0; i < loop_.sources_.size(); ++i) {
      const std::optional<size_t> source = loop_.sources_[i];
      outputs.push_back(source ? finished[*source] : tensors_[1 + i]);
      if (source && i < loop_.fed_back_ && results_[*source].stack)
        outputs.back() = select(outputs.back(), 0, iteration_ - 1);
    }
    return outputs;
  }

 private:
  // Where an output of the segment goes: on a stack, or else into two buffers in turn.
  struct Result {
    std::optional<Stack> stack;
    Tensor buffers[2];
    Address addresses[2];
  };
  struct Slices {
    int64_t count;
    int64_t bytes;  // of each
  };

  bool has_condition() const { return loop_.sources_[0].has_value(); }

  void locate_slices() {
    for (size_t i = 0; i < slices_.size(); ++i) {
      const auto& [source, node] = loop_.sliced_inputs_[i];
      const auto [count, bytes] = slices_[i];
      if (iteration_ >= count)
        fail("{}: index {} is out of range for an axis of size {}", node, iteration_, count);
      inputs_[tensors_.size() + i] = inputs_[source] + iteration_ * bytes;
    }
  }

  const PlannedLoop& loop_;
  const Plan& plan_;
  int64_t max_iterations_;
  int64_t iteration_ = 0;
  Tensors tensors_;  // the body's own inputs in the first iteration
  SmallVector<Slices, 2> slices_;
  std::vector<Result> results_;
  Addresses inputs_;
  Addresses outputs_;
};

PlannedLoop::PlannedLoop(const Node& loop, ConstantCache& constants)
    : device_(constants.device()),
      fed_back_(fed_back_count(loop)),
      segment_(std::make_shared<Graph>(adapt_body(*loop.body)), constants) {}

Graph PlannedLoop::adapt_body(const Graph& body) {
  Graph adapted = body;
  replace_gathers_by_inputs(adapted);
  adapted.outputs.clear();
  std::vector<std::optional<size_t>> source_of(body.values.size());
  for (const GraphOutput& output : body.outputs) {
    const size_t index = sources_.size();
    const bool is_unchanged = index < fed_back_ && output.value == body.inputs[1 + index];
    if (is_unchanged || (index == 0 && is_true(body.values[output.value].constant))) {
      sources_.emplace_back();
      continue;
    }
    if (!source_of[output.value]) {
      source_of[output.value] = adapted.outputs.size();
      adapted.outputs.push_back(output);
    }
    sources_.push_back(source_of[output.value]);
  }
  const ValueId iteration = body.inputs[0];
  reads_iteration_ =
      source_of[iteration] || std::ranges::any_of(adapted.nodes, [&](const Node& node) {
        return std::ranges::count(node.inputs, iteration) > 0;
      });
  return adapted;
}

void PlannedLoop::replace_gathers_by_inputs(Graph& body) {
  std::vector<std::optional<size_t>> invariant_of(body.values.size());
  for (size_t i = 1 + fed_back_; i < body.inputs.size(); ++i) invariant_of[body.inputs[i]] = i;
  for (Node& node : std::exchange(body.nodes, {})) {
    if (node.op == &kGatherOp && node.inputs.size() == 2 && node.outputs.size() == 1 &&
        invariant_of[node.inputs[0]] && node.inputs[1] == body.inputs[0]) {
      sliced_inputs_.push_back({*invariant_of[node.inputs[0]], node.describe()});
      body.inputs.push_back(node.outputs[0]);
    } else {
      body.nodes.push_back(std::move(node));
    }
  }
}

std::optional<Tensors> PlannedLoop::run(TensorSpan first_inputs, double max_iterations,
                                        DimBindings& bindings, const StepObserver* observer) const {
  TensorTypes types;
  for (const Tensor& input : first_inputs) types.push_back(type_of(input));
  // What a damaged file has in place of a condition, or of an axis to slice, is left to the caller.
  if (types[1] != TensorType{DType::boolean, {}}) return std::nullopt;
  for (const SlicedInput& sliced : sliced_inputs_) {
    const TensorType whole = types[sliced.source];
    if (whole.rank() == 0) return std::nullopt;
    types.push_back({whole.dtype, {whole.shape.begin() + 1, whole.shape.end()}});
  }
  const std::shared_ptr<const Plan> plan = segment_.plan_for(types, bindings);
  for (size_t i = 0; i < fed_back_; ++i) {
    if (sources_[i] && plan->outputs[*sources_[i]].type() != types[1 + i]) return std::nullopt;
  }
  Run run(*this, *plan, first_inputs,
          static_cast<int64_t>(std::min(std::ceil(max_iterations), 0x1p62)));
  segment_.with_workspace(
      *plan, [&](Address workspace, Stream& stream) { run.iterate(workspace, stream, observer); });
  return run.finish();
}

}  // namespace upslope
