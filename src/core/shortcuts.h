// Shortcuts: ways of doing less arithmetic whose time depends on the data, and the replay of
// a GPU's launches. The environment variable UPSLOPE_DISABLE lists those that must not be taken.
#pragma once

#include <cstdint>
#include <string>

namespace upslope {

enum class Shortcut : uint8_t { skip_zeros, skip_padding, fast_inner_product, gpu_graphs };

bool is_enabled(Shortcut shortcut);

// Replaces the variable's list, for tests. A kernel that is already prepared keeps its choice.
void disable_shortcuts(const std::string& names);
// Throws if the variable has an unknown name.
void check_shortcut_setting();

}  // namespace upslope
