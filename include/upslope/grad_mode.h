#pragma once

namespace upslope {

// Whether this thread records its operator calls for backward. A new thread does.
bool is_grad_enabled();
void set_grad_enabled(bool enabled);

// Sets that while it lives: `const GradMode no_grad(false);`.
class GradMode {
 public:
  explicit GradMode(bool enabled);
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;
  ~GradMode();

 private:
  bool previous_;
};

}  // namespace upslope
