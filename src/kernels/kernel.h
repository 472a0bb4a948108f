// A kernel works in two phases. A `prepare_...` function takes the Operands, makes every choice,
// and returns a Kernel. `run` then takes the addresses. An eager call does both; a plan prepares
// once.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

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
  Device* gpu = nullptr;         // null for the CPU
  uint64_t constant_inputs = 0;  // a bit for each of the first 64

  // Whether the input is a constant of a loaded model, and so may be given to Kernel::derive. No
  // input of an eager call is.
  bool is_constant(size_t input) const { return input < 64 && (constant_inputs >> input & 1) != 0; }
  void mark_constant(size_t input) {
    if (input < 64) constant_inputs |= uint64_t{1} << input;
  }
};

// Where those operands lie for one run.
struct Launch {
  std::span<const Address> inputs;
  std::span<const Address> outputs;
  Address scratch;
  Stream& stream;
};

class Kernel;
using KernelPtr = std::unique_ptr<Kernel>;

// Another form of a constant input, such as weights that are unpacked or transformed. A model keeps
// one for each constant, tag and layout as long as it is loaded, so none of the three may depend on
// the sizes of the other inputs.
struct DerivedInput {
  size_t input = 0;
  std::string tag;  // names the form; it must not be an operator's name
  Layout layout;    // dense
  KernelPtr make;   // a CPU kernel that reads the input and writes the form
  // The launch keeps the input, and has the form after all its other inputs.
  bool is_extra = false;
};

// A batch of dense, channels-last images, as lines of pixels.
struct ImageLines {
  int64_t images = 0;
  int64_t height = 0;
  int64_t line_bytes = 0;

  bool operator==(const ImageLines&) const = default;
};

// Output line y of an image reads `reach` lines of input 0, from y * stride - pad on.
struct LineWindow {
  ImageLines input;
  ImageLines output;
  int64_t stride = 1;
  int64_t reach = 1;
  int64_t pad = 0;
  int64_t weight_bytes = 0;
  bool reads_in_place = true;  // false if start_lines copies the inputs
};

// A computation prepared for fixed layouts. Running it changes nothing in it, so any number of
// threads may run one kernel, each with its own scratch. Few kernels allocate as they run.
class Kernel {
 public:
  Kernel() = default;
  Kernel(Kernel&&) = default;
  virtual ~Kernel() = default;
  virtual size_t scratch_bytes() const { return 0; }
  // Whether it was prepared for a GPU, but computes on the CPU.
  virtual bool falls_back() const { return false; }
  // Whether it reports bad data through its stream, as a GPU's gather does.
  virtual bool can_fault() const { return false; }
  virtual void run(const Launch& launch) const = 0;

  // Null unless the kernel can also compute some lines of its output at a time, as a chain does
  // (cpu/conv/chain.h). start_lines comes first. Then run_lines computes lines, which count through
  // all the images, on the calling thread and with that slot's scratch.
  virtual const LineWindow* line_window() const { return nullptr; }
  virtual void start_lines(const Launch& /*launch*/) const {}
  virtual void run_lines(const Launch& /*launch*/, int64_t /*first*/, int64_t /*end*/,
                         int /*slot*/) const {}

  // Called while preparing. Each launch then has the form's address in place of the input's. The
  // form is made once for all of a model's plans, and only it is uploaded to a GPU.
  void derive(DerivedInput form) { derived_inputs_.push_back(std::move(form)); }
  // For a kernel that runs `inner` on its own inputs.
  void derive_as(Kernel& inner) {
    for (DerivedInput& form : inner.take_derived_inputs()) derive(std::move(form));
  }
  // For the planner, which has the forms made.
  std::vector<DerivedInput> take_derived_inputs() { return std::exchange(derived_inputs_, {}); }

 private:
  std::vector<DerivedInput> derived_inputs_;
};

// Makes a Kernel of a function that takes a Launch.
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
