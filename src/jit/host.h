// What jit needs from the language in which the function is written.
#pragma once

#include <memory>
#include <string>

#include "core/error.h"
#include "ops/dispatch/op.h"

namespace upslope::jit {

struct Results {
  Tensors tensors;
  // The host's own note of how they are nested, which each call of a trace gets back.
  std::shared_ptr<const void> form;
  Shape sizes;  // results that are integers, and that may follow from symbolic sizes
};

// One call of a jitted function.
class Host {
 public:
  virtual ~Host() = default;

  // Runs the function on this call's arguments.
  virtual Results call() = 0;
  // Tells the user of something that is no error.
  virtual void warn(const std::string& message) = 0;

  // The message for something that the running function does and that cannot be traced.
  virtual std::string describe_refusal(std::string_view reason) {
    return fmt::format("jit cannot trace the function: {}", reason);
  }
  virtual std::string name_of_argument(size_t index) { return fmt::format("argument {}", index); }
  // What call() changed of the state that it depends on, tensors apart. Empty if nothing.
  virtual std::string find_changed_state() { return ""; }
  // Whether a second call(), in place of one that has thrown, would do nothing twice.
  virtual bool can_call_again() { return find_changed_state().empty(); }
  // Frees tensors that nothing can reach any more.
  virtual void collect_garbage() {}
  // Called, before it is used, for a tensor whose storage has an apparent order.
  virtual void settle_order(const Tensor&) {}

  // Calls with different keys are apart enough that state may be made on first use for each.
  virtual int64_t key_of_arguments() { return 0; }
  // More for explain() to say of a new trace.
  virtual std::string describe_state() { return ""; }

  // Whether what cannot be traced runs eagerly, rather than throwing.
  bool falls_back = false;
  // Whether the arguments include the tensors that the function captures.
  bool lists_captured_tensors = false;
};

// The first thing in a trace that could not be traced. The function may catch the error, so it is
// also kept here.
class Refusal {
 public:
  explicit Refusal(Host& host) : host_(host) {}

  const std::string& message() const { return message_; }
  void note(std::string_view reason) {
    if (message_.empty()) message_ = host_.describe_refusal(reason);
  }
  [[noreturn]] void raise(std::string_view reason) {
    note(reason);
    throw Error(message_);
  }

 private:
  Host& host_;
  std::string message_;
};

}  // namespace upslope::jit
