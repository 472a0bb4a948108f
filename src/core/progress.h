#pragma once

#include <string_view>

namespace upslope {

// A bar on standard error, if that is a terminal; else a line at each tenth of a long job.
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
