#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "core/device.h"
#include "core/layout.h"
#include "core/storage.h"

namespace upslope {

using Layouts = SmallVector<Layout, 3>;
using Addresses = SmallVector<Address, 6>;

// The layouts that a kernel is prepared for.
struct Operands {
  Layouts inputs;
  Layouts outputs;
  Device* gpu = nullptr;  // null for the CPU
};

// Where those operands lie for one run.
struct Launch {
  std::span<const Address> inputs;
  std::span<const Address> outputs;
  Address scratch;
  Stream& stream;
};

// A computation prepared for fixed layouts. Running it changes nothing in it, so any number of
// threads may run one kernel, each with its own scratch. Few kernels allocate as they run.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual size_t scratch_bytes() const { return 0; }
  // Whether it was asked for on a GPU, but goes through the CPU.
  virtual bool falls_back() const { return false; }
  virtual void run(const Launch& launch) const = 0;
};

using KernelPtr = std::unique_ptr<Kernel>;

// For a kernel that is just a function of its launch.
template <typename Run>
KernelPtr kernel_of(Run run, size_t scratch_bytes = 0) {
  struct Function final : Kernel {
    Function(Run run, size_t bytes) : function(std::move(run)), bytes(bytes) {}
    size_t scratch_bytes() const override { return bytes; }
    void run(const Launch& launch) const override { function(launch); }

    Run function;
    size_t bytes;
  };
  return std::make_unique<Function>(std::move(run), scratch_bytes);
}

}  // namespace upslope
