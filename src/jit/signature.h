// What a trace has assumed about its input tensors. It serves only calls that agree.
#pragma once

#include <optional>
#include <vector>

#include "jit/sizes.h"

namespace upslope::jit {

// What decides whether a tensor may be written to, and what a backward pass does when it gets
// there.
struct Role {
  bool is_leaf = false;
  bool is_view = false;
  bool is_read_only = false;
  bool has_hooks = false;

  static Role of(const Tensor& tensor);
  bool operator==(const Role&) const = default;
};

// A tensor that existed before the call, and that the function uses.
struct Input {
  enum class Source : uint8_t { argument, captured, grad };

  Source source = Source::argument;
  size_t index = 0;  // of the argument, or of the input whose grad() it is
  std::weak_ptr<TensorImpl> captured;
  std::string name;

  Layout layout;
  Shape shape;  // the layout's sizes, some of which may have names
  Device* device = nullptr;
  bool requires_grad = false;
  // The first input that is the same tensor, and the first that has the same elements.
  size_t same_tensor = 0;
  size_t same_elements = 0;

  // These are set only if the trace depends on them.
  std::optional<bool> has_grad;
  std::optional<Role> role;

  bool is_read = false;
  bool is_written = false;

  std::string describe() const;
};

struct Signature {
  std::vector<Input> inputs;  // the arguments come first
  size_t argument_count = 0;
  bool is_grad_enabled = false;
  std::vector<SizeGuard> guards;

  // Finds this call's inputs and the values of its named sizes. If the trace cannot serve the call,
  // it returns false, and says why in `reason`, unless that is null.
  bool match(Host& host, TensorSpan arguments, Tensors& tensors, DimBindings& sizes,
             std::string* reason) const;

  // A written input and another that is used, whose memory overlaps. The graph treats them as
  // apart.
  std::optional<std::pair<size_t, size_t>> find_overlap(TensorSpan tensors) const;
};

// Whether they are the same elements of one storage.
bool are_aliases(const Tensor& a, const Tensor& b);

}  // namespace upslope::jit
