// A model's constants on its device, and everything that is computed from them alone: float16
// weights as float32, dequantized weights, a layout that a kernel prefers.
//
// Planning only describes such a result, as a Fold. Equal descriptions get the same id, whichever
// plan, segment or loop body they come from. Nothing is computed until `fetch` asks for it, and
// only what it asks for is kept: the results on the way there are freed again.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "core/locks.h"
#include "ops/dispatch/op.h"

namespace upslope {

// Names one block of memory in a ConstantCache.
using ConstantId = size_t;

// A tensor that lies in such a block.
struct ConstantView {
  ConstantId id = 0;
  int64_t offset = 0;  // in bytes
  Layout layout;
};

// One launch of a CPU kernel on constants. It must not depend on the sizes of the model's inputs,
// since the cache never forgets it.
struct Fold {
  std::string operation;  // with `attrs`, it identifies what the kernel computes
  Attrs attrs;
  std::vector<ConstantView> inputs;
  Layouts outputs;
  KernelPtr kernel;
  std::string node;  // the name of the node, for errors
};

// Any number of threads may use it at once, and the process may fork meanwhile.
class ConstantCache {
 public:
  explicit ConstantCache(Device& device) : device_(device) {}

  Device& device() const { return device_; }

  // A constant of the graph, on the CPU. Storages over the same memory get the same id.
  ConstantId add(const std::shared_ptr<Storage>& stored);
  // Returns the id of the first output. The other outputs have the ids that follow.
  ConstantId add(Fold fold);
  // The size of a fold's output; 0 for a constant of the graph.
  size_t folded_bytes(ConstantId id) const;

  // The memory of each block on `device`, which is the model's or the CPU. Computes and uploads
  // what is missing, and keeps it for as long as the cache lives.
  std::vector<std::shared_ptr<Storage>> fetch(std::span<const ConstantId> ids, Device& device);

 private:
  struct Block {
    std::shared_ptr<const Fold> fold;  // null for a constant of the graph
    size_t output = 0;                 // which of the fold's outputs it is
    std::shared_ptr<Storage> on_cpu;
    std::shared_ptr<Storage> on_gpu;

    std::shared_ptr<Storage>& on(const Device& device) { return is_cpu(device) ? on_cpu : on_gpu; }
  };

  void compute_missing(std::span<const ConstantId> ids, Device& device);

  Device& device_;
  RecursiveMutex computing_;  // a second thread waits for the results rather than repeat the work

  mutable Mutex mutex_;        // guards the members below
  std::vector<Block> blocks_;  // by id, so a fold's outputs come after its inputs
  std::unordered_map<std::string, ConstantId> ids_;
};

// The storage itself for the CPU, else a copy of it on the device.
std::shared_ptr<Storage> upload(const std::shared_ptr<Storage>& host, Device& device);

}  // namespace upslope
