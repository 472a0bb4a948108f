#include "autograd/node.h"

#include <algorithm>
#include <atomic>
#include <cctype>

#include "autograd/history.h"
#include "core/error.h"
#include "core/jit_tracer.h"

namespace upslope::autograd {
namespace {

std::atomic<uint64_t> next_sequence = 1;
std::atomic<CallSiteDescriber> call_site_describer = nullptr;

}  // namespace

Tensor Step::saved(size_t slot) const { return node.read_saved(slot, is_grad_enabled()); }

Shape Step::input_shape(size_t input) const { return node.input_shape(input); }

Shape Node::input_shape(size_t input) const {
  const Edge& edge = inputs[input];
  if (JitTracer* jit = jit_tracer()) return jit->shape_of(edge);
  return edge.node->outputs[edge.output].shape;
}

void Node::connect(TensorSpan tensors) {
  for (const Tensor& tensor : tensors)
    inputs.push_back(tensor.defined() ? history_of(tensor) : Edge{});
  caller_ = current_caller();
  sequence = next_sequence.fetch_add(1, std::memory_order_relaxed);
  if (const CallSiteDescriber describe = call_site_describer.load(std::memory_order_relaxed)) {
    extras().call_site = describe();
  }
}

void Node::describe_output(const Tensor& tensor) {
  outputs.push_back(
      tensor.defined()
          ? Output{.dtype = tensor.dtype(), .shape = tensor.shape(), .device = &device_of(tensor)}
          : Output{});
}

Edge Node::add_output(const Tensor& tensor) {
  describe_output(tensor);
  return {shared_from_this(), outputs.size() - 1};
}

size_t Node::save(const Tensor& tensor) {
  SavedTensor& kept = saved.emplace_back(tensor, caller_.allows_writes);
  if (tensor.defined()) {
    const Edge& history = history_of(tensor);
    if (history.node.get() == this) {
      kept.own_output = history.output;
    } else {
      kept.history = history;
    }
  }
  return saved.size() - 1;
}

std::string Node::user_name() const {
  if (caller_.op == nullptr) return name();
  // The node is the whole operator if the names agree, as "LeakyReluFunction" and "leaky_relu" do.
  std::string own = fmt::format("{}function", caller_.op);
  std::erase(own, '_');
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  return std::ranges::equal(name(), own, {}, lower, lower) ? name() : caller_.op;
}

void Node::fail_changed(const SavedTensor& kept) const {
  fail(
      "{}: a tensor ({} {}) that {}{} saved for backward was changed in place afterwards; change a "
      "clone, or use an operator that is not in place{}",
      user_name(), kept.type().dtype, kept.type().shape, caller_.op != nullptr ? caller_.op : "it",
      caller_.layer != nullptr ? fmt::format(", called by {},", caller_.layer) : "",
      is_anomaly_mode() ? "" : ". Run under upslope.autograd.detect_anomaly() to see the line");
}

Tensor Node::read_saved(size_t slot, bool with_history) const {
  const std::lock_guard lock(saved_mutex_);
  const SavedTensor& kept = saved[slot];
  const SavedTensor::State state = saved_state(slot);
  if (state == SavedTensor::State::changed) fail_changed(kept);
  if (state == SavedTensor::State::released) {
    fail(
        "{}: its saved tensors were freed by an earlier backward pass; give that pass "
        "retain_graph=True to go through the graph again",
        user_name());
  }
  if (!with_history) return kept.read(nullptr);
  if (!kept.own_output) return kept.read(&kept.history);
  const Edge own{std::const_pointer_cast<Node>(shared_from_this()), *kept.own_output};
  return kept.read(&own);
}

void Node::release_saved() {
  if (saved.empty()) return;
  const std::lock_guard lock(saved_mutex_);
  for (SavedTensor& kept : saved) kept.release();
}

Node::Extras& Node::extras() {
  if (!extras_) extras_ = std::make_unique<Extras>();
  return *extras_;
}

void Node::for_each_reference(FunctionRef<void(const std::shared_ptr<Node>&)> visit) const {
  for (const Edge& edge : inputs) {
    if (edge.node) visit(edge.node);
  }
  for (const SavedTensor& kept : saved) {
    if (kept.history.node) visit(kept.history.node);
  }
}

uint64_t upcoming_sequence() { return next_sequence; }

void destroy_node(Node* node) {
  struct Queue {
    Node* first = nullptr;
    bool is_draining = false;
  };
  static thread_local Queue thread_queue;
  Queue& queue = thread_queue;
  node->next_to_destroy_ = std::exchange(queue.first, node);
  if (std::exchange(queue.is_draining, true)) return;
  while (queue.first != nullptr) delete std::exchange(queue.first, queue.first->next_to_destroy_);
  queue.is_draining = false;
}

void set_anomaly_mode(CallSiteDescriber describe) { call_site_describer = describe; }
bool is_anomaly_mode() { return call_site_describer.load(std::memory_order_relaxed) != nullptr; }

}  // namespace upslope::autograd
