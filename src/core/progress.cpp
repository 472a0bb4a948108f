#include "core/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <utility>

namespace upslope {

Progress::Progress(std::string_view activity, size_t total)
    : activity_(activity), total_(total), is_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::show(size_t done) {
  constexpr size_t kBarWidth = 30;
  constexpr size_t kLongJob = 20;
  if (is_terminal_ && total_ > 1) {
    std::fflush(stdout);
    fmt::print(stderr, "\r{} [{:<{}}] {}/{}", activity_,
               std::string(done * kBarWidth / total_, '#'), kBarWidth, done, total_);
    is_shown_ = true;
  } else if (total_ >= kLongJob && done > 0 && done * 10 / total_ != (done - 1) * 10 / total_) {
    fmt::print(stderr, "{}: {}/{} done\n", activity_, done, total_);
  }
}

void Progress::clear() {
  if (std::exchange(is_shown_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace upslope
