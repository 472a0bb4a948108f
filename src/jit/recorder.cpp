#include "jit/recorder.h"

#include <algorithm>

#include "compiler/traced.h"
#include "core/host_memory.h"
#include "jit/compiled_graph.h"
#include "ops/control.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "ops/random.h"
#include "upslope/ops.h"

namespace upslope::jit {
namespace {

using Content = Memory::Content;

// A call on known values runs at once, so that its result can be read, unless that is larger.
constexpr int64_t kMaxKnownElements = 64 * 1024;

}  // namespace

Tensor Recorder::value_of(Region& region) {
  if (const auto& input = region.memory->input) signature.inputs[*input].is_read = true;
  return memory_.value_of(region);
}

Tensor Recorder::value_of(const Tensor& tensor) {
  Tensor value = value_of(region_of(tensor));
  if (value.impl().is_number == tensor.impl().is_number) return value;
  const JitScope unseen(nullptr);
  value = alias_of(value);
  value.impl().is_number = tensor.impl().is_number;
  return value;
}

Tensor Recorder::add_pending(const Layout& layout, Device& on, const Tensor& value) {
  const JitScope unseen(nullptr);
  const SeparatePages unwritten;
  Tensor tensor = allocate_tensor(layout, on);
  memory_.add_memory(tensor, value.shape(), Content::pending, value);
  return tensor;
}

Tensor Recorder::add_feed(Phase& phase, Feed feed, const Tensor& example, const Shape& shape) {
  Tensor value = builder_.add_input("", {example.dtype(), shape});
  phase.feeds.push_back(feed);
  phase.feed_values.push_back(example);
  phase.feed_ids.push_back(value.impl().value);
  return value;
}

void Recorder::use_device(Device& used) {
  if (is_cpu(used)) return;
  if (!is_cpu(*device) && device != &used) refusal.raise("it uses two GPUs");
  device = &used;
}

// This follows run_now() in ops/dispatch/call.cpp, so that results have eager's layouts.
Tensors Recorder::record(const Op& op, TensorSpan given, const Attrs& unresolved) {
  check_input_count(op, given.size());
  const Attrs attrs = sizes.resolved(unresolved);
  if (op.view != nullptr) return {record_view(op, given[0], attrs)};
  if (op.kernel == nullptr) return op.body(given, attrs);
  Tensors operands;
  for (const Tensor& x : given) operands.push_back(op.needs_contiguous_inputs ? contiguous(x) : x);
  Device* const gpu = find_gpu(operands);
  if (gpu == nullptr) return record_kernel(op, operands, attrs, cpu_device());
  use_device(*gpu);
  operands = copy_inputs_to(*gpu, op, operands, attrs);
  if (op.body != nullptr && !op.has_gpu_kernel) return op.body(operands, attrs);
  return record_kernel(op, operands, attrs, *gpu);
}

Tensor Recorder::record_view(const Op& op, const Tensor& source, const Attrs& attrs) {
  Region& region = region_of(source);
  Tensor view;
  {
    const JitScope unseen(nullptr);
    const Attrs bound = attrs.bound(sizes.examples());
    const TensorType type = type_of(source);
    const Ints view_sizes = to_sizes(infer_types(op, {&type, 1}, bound)[0].shape);
    if (op.view(region.layout, view_sizes, bound))
      view = call_unrecorded(op, {&source, 1}, bound)[0];
  }
  if (view.defined()) {
    memory_.add_view(view, region, {&op, attrs});
    return view;
  }
  const Tensor copy =
      record(kElementwiseOp, {&source, 1}, contiguous_copy_attrs(source.dtype()))[0];
  return alias_of(record_view(op, copy, attrs));
}

Tensors Recorder::record_kernel(const Op& op, TensorSpan operands, const Attrs& attrs, Device& on) {
  const Attrs bound = attrs.bound(sizes.examples());
  Layouts layouts;
  auto content = op.can_fold ? (attrs.has_named_sizes() ? Content::from_sizes : Content::constant)
                             : Content::pending;
  for (const Tensor& operand : operands) {
    const Region& region = region_of(operand);
    layouts.push_back(region.layout);
    content = std::max(content, content_of(region));
  }
  const Operands laid_out = lay_out_operands(op, std::move(layouts), bound);
  if (op.body != nullptr && is_cpu(on) && !prepare_kernel(op, laid_out, bound))
    return op.body(operands, attrs);
  if (laid_out.outputs[0].count() > kMaxKnownElements || sizes.depends_on_data(attrs))
    content = Content::pending;

  Tensors values;
  if (content != Content::constant) {
    for (const Tensor& operand : operands) values.push_back(value_of(operand));
    const BuildingScope building(builder_);
    builder_.set_node_name(label_of(op, attrs));
    if (!is_plain_copy(op, values, attrs) || attrs.has("contiguous"))
      values = builder_.record(op, values, attrs);
  }
  const JitScope unseen(nullptr);
  Tensors results;
  if (content != Content::pending) results = call_unrecorded(op, operands, bound);
  for (size_t i = 0; i < laid_out.outputs.size(); ++i) {
    if (content == Content::pending) {
      results.push_back(add_pending(laid_out.outputs[i], on, values[i]));
      inherit_independence(results.back(), operands);
    } else if (content == Content::constant) {
      memory_.add_memory(results[i], results[i].shape(), content);
    } else {
      memory_.add_memory(results[i], values[i].shape(), content, values[i]);
    }
  }
  return results;
}

void Recorder::write(const Tensor& target, const Tensor& value) {
  Region& region = region_of(target);
  Memory& memory = *region.memory;
  const Storage& storage = *target.impl().storage;
  use_device(storage.device());
  if (memory.input) {
    if (forward_memories_)
      refusal.raise("its backward changes a tensor that was made before the call");
    Input& input = signature.inputs[*memory.input];
    input.is_written = true;
    input.is_read |= region.source != nullptr;
    input.role = inputs[*memory.input].role;
  } else if (storage.has_outside_writers()) {
    refusal.raise("it writes to memory that NumPy shares");
  }
  if (!is_constant(target) || !is_constant(value)) {
    if (memory.content == Content::constant && !memory.is_blank) memory_.value_of(memory.whole());
    return memory_.write(region, value_of(value));
  }
  const JitScope unseen(nullptr);
  const GradMode unrecorded(false);
  overwrite(target, value.impl().storage.get() == &storage ? clone(value) : value);
  MemoryTable::forget_constant(memory);
}

// The graph runs on one device, so a copy to another is no node of it.
Tensor Recorder::copy_to(Device& target, const Tensor& tensor) {
  use_device(target);
  const Layout layout = dense_like(region_of(tensor).layout);
  Tensor copy = add_pending(layout, target, value_of(tensor));
  inherit_independence(copy, {&tensor, 1});
  return copy;
}

void Recorder::keep(const Tensor& tensor) { phase().checks.push_back(value_of(tensor)); }

std::pair<Tensor, Dim> Recorder::reserve_draws(Dim count) {
  if (sizes.depends_on_data(count))
    refusal.raise("it draws a count of random numbers that depends on data");
  Phase& current = phase();
  const JitScope unseen(nullptr);
  if (!current.random_state.defined()) {
    current.random_state = add_feed(current, {Feed::Kind::draws}, to_tensor(random_state()), {2});
  }
  return {add_pending(contiguous_layout(DType::uint64, {2}), cpu_device(), current.random_state),
          std::exchange(current.draws, current.draws + count)};
}

Tensor Recorder::replay(Replayed effect) {
  if (forward_memories_) refusal.raise("its backward steps an optimiser or a schedule");
  const JitScope unseen(nullptr);
  const Tensor example = effect.run();
  replayed.push_back(std::move(effect));
  if (!example.defined()) return {};
  const Feed feed{Feed::Kind::replayed, replayed.size() - 1};
  return add_pending(layout_of(example), cpu_device(),
                     add_feed(forward, feed, example, example.shape()));
}

void Recorder::note_new(const Tensor& tensor) {
  const TensorImpl& impl = tensor.impl();
  if (impl.storage.use_count() > 1) return memory_.add_tensor(tensor);
  memory_.add_memory(tensor, to_shape(impl.layout.sizes), Content::constant).memory->is_blank =
      true;
}

void Recorder::note_alias(const Tensor& alias, const std::weak_ptr<TensorImpl>& original) {
  Region* region = memory_.last_region_of(original);
  if (region == nullptr || !region->is_seen_by(alias.impl())) {
    const Tensor source(original.lock());
    if (!source.defined() || !are_aliases(source, alias)) return;
    region = &region_of(source);
  }
  memory_.assign(alias, *region);
}

// A view of a constant may be taken by symbolic sizes.
Content Recorder::content_of(const Region& region) const {
  Content content = region.memory->content;
  for (const Region* view = &region; view->source != nullptr && content != Content::pending;
       view = view->source) {
    if (view->step.attrs.has_named_sizes())
      content = sizes.depends_on_data(view->step.attrs) ? Content::pending : Content::from_sizes;
  }
  return content;
}

bool Recorder::is_constant(const Tensor& tensor) {
  return content_of(region_of(tensor)) == Content::constant;
}

void Recorder::note_read(const Tensor& tensor) {
  const Region& region = region_of(tensor);
  Memory& memory = *region.memory;
  if (content_of(region) == Content::pending) {
    return refuse(
        "it reads a tensor's values, as `item`, `numpy`, `print` and `if` do, and those differ "
        "from "
        "call to call; use operators such as `where`, or return the tensor and read it outside");
  }
  if (!is_constant(tensor)) {
    sizes.fix_all();
    memory.content = Content::constant;
  }
  MemoryTable::forget_constant(memory);  // the reader may write too
}

// With symbolic sizes the code cannot go on eagerly, since its history holds their names.
void Recorder::refuse(std::string_view reason) {
  if (!host_.falls_back || forward_memories_ || sizes.has_names() || !refusal.message().empty())
    refusal.raise(reason);
  refusal.note(reason);
  JitScope::stop();
  flush(/*commits=*/true);
}

Shape Recorder::read_sizes(const Tensor& list) {
  if (content_of(region_of(list)) != Content::pending) {
    const auto* values = list.data<int64_t>();
    return {values, values + list.numel()};
  }
  // The code needs an example of each size, so the graph so far is run. That changes nothing.
  const Tensor value = value_of(list);
  const JitScope unseen(nullptr);
  Tensors feeds = feed_values(/*takes_draws=*/false);
  feeds.append(backward.feed_values.begin(), backward.feed_values.end());
  DimBindings bindings = sizes.examples();
  const CompiledGraph graph(simplify_traced(graph_of({&value, 1}), /*is_joint=*/false), {{}},
                            *device);
  Shape names;
  for (const Dim example : upslope::read_sizes(graph.run(feeds, bindings)[0]))
    names.push_back(sizes.name_data_size(example.number()));
  const BuildingScope building(builder_);
  builder_.record(kReadSizesOp, {&value, 1}, {{"names", names}});
  return names;
}

}  // namespace upslope::jit
