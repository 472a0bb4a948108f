#include "core/shortcuts.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>

#include "core/text.h"

namespace upslope {
namespace {

// In the order of Shortcut.
constexpr std::array<std::string_view, 4> kNames{"skip-zeros", "skip-padding", "fast-inner-product",
                                                 "gpu-graphs"};

std::atomic<unsigned> disabled = 0;  // a bit for each

// A library must not throw while it loads, so a bad setting is kept for check_shortcut_setting.
const std::string setting_error = []() -> std::string {
  try {
    if (const char* setting = std::getenv("UPSLOPE_DISABLE")) disable_shortcuts(setting);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}();

}  // namespace

bool is_enabled(Shortcut shortcut) {
  return (disabled.load(std::memory_order_relaxed) >> static_cast<int>(shortcut) & 1) == 0;
}

void disable_shortcuts(const std::string& names) {
  unsigned bits = 0;
  for (const std::string_view name : split_list(names, ',')) {
    const auto* found = std::ranges::find(kNames, name);
    if (found == kNames.end())
      fail("there is no '{}' to disable; list some of: {}", printable(name), join(kNames));
    bits |= 1U << (found - kNames.begin());
  }
  disabled = bits;
}

void check_shortcut_setting() {
  if (!setting_error.empty()) fail("UPSLOPE_DISABLE: {}", setting_error);
}

}  // namespace upslope
