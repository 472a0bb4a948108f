#pragma once

#include <string_view>

namespace upslope {

// A progress bar on standard error. If that is not a terminal, a long job prints a line every 10%.
class Progress {
 public:
  Progress(std::string_view activity, size_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void show(size_t done);
  // To be called before anything else is printed.
  void clear();

 private:
  std::string_view activity_;
  size_t total_;
  bool is_terminal_;
  bool is_shown_ = false;
};

}  // namespace upslope
