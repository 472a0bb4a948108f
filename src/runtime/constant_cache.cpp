#include "runtime/constant_cache.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/interrupt.h"
#include "ops/dispatch/launch.h"

namespace upslope {
namespace {

// Describes a block as a string of bytes, which two blocks share only if their contents are equal.
class Key {
 public:
  explicit Key(const Storage& stored) {
    add("stored");
    add(reinterpret_cast<uintptr_t>(stored.address().handle));
    add(stored.bytes());
  }

  explicit Key(const Fold& fold) {
    add("fold");
    add(fold.operation);
    add_all(fold.attrs);
    add_all(fold.inputs);
    add_all(fold.outputs);
  }

  std::string bytes;

 private:
  template <typename Number>
    requires std::is_arithmetic_v<Number> || std::is_enum_v<Number>
  void add(Number number) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof(number));
  }
  template <typename Range>
  void add_all(const Range& items) {
    add(items.end() - items.begin());
    for (const auto& item : items) add(item);
  }
  void add(std::string_view text) { add_all(text); }
  void add(const Shape& shape) { add_all(to_sizes(shape)); }
  // By its instructions, since a file gives each node a Program object of its own.
  void add(const ProgramPtr& program) { add_all(program->instructions()); }
  void add(const Instruction& instruction) {
    add(instruction.op);
    add_all(instruction.operands);
    add(instruction.constant);
  }
  void add(const Attr& attr) {
    add(attr.name);
    add(attr.value.index());
    std::visit([&](const auto& value) { add(value); }, attr.value);
  }
  void add(const Layout& layout) {
    add(layout.dtype);
    add_all(layout.sizes);
    add_all(layout.strides);
  }
  void add(const ConstantView& view) {
    add(view.id);
    add(view.offset);
    add(view.layout);
  }
};

}  // namespace

ConstantId ConstantCache::add(const std::shared_ptr<Storage>& stored) {
  Key key(*stored);
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = ids_.try_emplace(std::move(key.bytes), blocks_.size());
  if (is_new) blocks_.push_back({.on_cpu = stored});
  return entry->second;
}

ConstantId ConstantCache::add(Fold fold) {
  Key key(fold);
  const auto shared = std::make_shared<const Fold>(std::move(fold));
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = ids_.try_emplace(std::move(key.bytes), blocks_.size());
  for (size_t output = 0; is_new && output < shared->outputs.size(); ++output)
    blocks_.push_back({.fold = shared, .output = output});
  return entry->second;
}

size_t ConstantCache::folded_bytes(ConstantId id) const {
  const std::lock_guard lock(mutex_);
  const Block& block = blocks_[id];
  return block.fold ? block.fold->outputs[block.output].bytes() : 0;
}

std::vector<std::shared_ptr<Storage>> ConstantCache::fetch(std::span<const ConstantId> ids,
                                                           Device& device) {
  const auto look_up = [&] {
    std::vector<std::shared_ptr<Storage>> found;
    found.reserve(ids.size());
    const std::lock_guard lock(mutex_);
    for (const ConstantId id : ids) found.push_back(blocks_[id].on(device));
    return found;
  };
  if (auto found = look_up(); std::ranges::count(found, nullptr) == 0) return found;
  compute_missing(ids, device);
  return look_up();
}

// Works on copies of the blocks and publishes each result whole, so a fork, an interrupt or an
// error leaves the cache consistent.
void ConstantCache::compute_missing(std::span<const ConstantId> ids, Device& device) {
  struct Task {
    Block block;
    bool is_requested = false;
    int readers = 0;  // the folds that have yet to read it
  };
  const std::lock_guard computing(computing_);

  // Walks back from the requested blocks to those that the CPU has already. An input's id is lower
  // than its reader's, so the loop reaches every task that it adds.
  std::map<ConstantId, Task, std::greater<>> tasks;
  {
    const std::lock_guard lock(mutex_);
    for (const ConstantId id : ids) {
      if (!blocks_[id].on(device)) tasks[id].is_requested = true;
    }
    for (auto& [id, task] : tasks) {
      task.block = blocks_[id];
      if (task.block.on_cpu) continue;
      for (const ConstantView& input : task.block.fold->inputs) ++tasks[input.id].readers;
    }
  }

  for (auto entry = tasks.rbegin(); entry != tasks.rend(); ++entry) {
    check_interrupt();
    auto& [id, task] = *entry;
    if (!task.block.on_cpu) {
      const Fold& fold = *task.block.fold;
      Tensors inputs;
      for (const ConstantView& view : fold.inputs) {
        Task& source = tasks.at(view.id);
        inputs.push_back(tensor_over(source.block.on_cpu, view.layout, view.offset));
        if (--source.readers == 0) source.block.on_cpu.reset();
      }
      const Tensors outputs =
          with_context([&] { return "node '" + fold.node + "'"; },
                       [&] { return launch(*fold.kernel, inputs, fold.outputs, cpu_device()); });
      task.block.on_cpu = outputs[task.block.output].impl().storage;
    }
    if (task.is_requested) {
      const std::shared_ptr<Storage> result = upload(task.block.on_cpu, device);
      const std::lock_guard lock(mutex_);
      if (!blocks_[id].on(device)) blocks_[id].on(device) = result;
    }
    if (task.readers == 0) task.block.on_cpu.reset();
  }
}

std::shared_ptr<Storage> upload(const std::shared_ptr<Storage>& host, Device& device) {
  if (is_cpu(device)) return host;
  auto copy = std::make_shared<Storage>(device, host->bytes());
  transfer(device, copy->address(), cpu_device(), host->address(), host->bytes());
  return copy;
}

}  // namespace upslope
