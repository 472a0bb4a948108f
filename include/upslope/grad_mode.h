/// @file
/// Grad mode: whether operators are recorded for backward.
#pragma once

namespace upslope {

/// Whether this thread records its operator calls for backward. A new thread does.
bool is_grad_enabled();
/// Turns recording on or off for this thread. `GradMode` does so for a scope.
void set_grad_enabled(bool enabled);

/// Sets this thread's grad mode until the end of the scope.
///
/// ```cpp
/// const GradMode no_grad(false);
/// ```
class GradMode {
 public:
  /// Turns recording on or off. The destructor restores the earlier mode.
  explicit GradMode(bool enabled);
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;
  ~GradMode();

 private:
  bool previous_;
};

}  // namespace upslope
