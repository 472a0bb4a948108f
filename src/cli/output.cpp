#include "cli/output.h"

#include <unistd.h>

namespace upslope::cli {

void print_error(std::string_view message) {
  std::fflush(stdout);
  std::fputs(fmt::format("upslope: error: {}\n", printable_lines(message)).c_str(), stderr);
}

void print_json(const Json& document) {
  fmt::print("{}\n", document.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

void print_table(const std::vector<Row>& rows, std::string_view alignment, int indent) {
  std::vector<size_t> widths(alignment.size(), 0);
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], printable(row[i]).size());
  }
  for (const Row& row : rows) {
    std::string line(indent, ' ');
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = printable(row[i]);
      line += alignment[i] == '>' ? fmt::format("{:>{}}  ", cell, widths[i])
                                  : fmt::format("{:<{}}  ", cell, widths[i]);
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

Progress::Progress(size_t total) : total_(total), is_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::show(size_t done) {
  constexpr size_t kBarWidth = 30;
  constexpr size_t kLongJob = 20;
  if (is_terminal_ && total_ > 1) {
    std::fflush(stdout);
    fmt::print(stderr, "\r[{:<{}}] {}/{}", std::string(done * kBarWidth / total_, '#'), kBarWidth,
               done, total_);
    is_shown_ = true;
  } else if (total_ >= kLongJob && done > 0 && done * 10 / total_ != (done - 1) * 10 / total_) {
    fmt::print(stderr, "{}/{} done\n", done, total_);
  }
}

void Progress::clear() {
  if (std::exchange(is_shown_, false)) fmt::print(stderr, "\r\x1b[K");
}

}  // namespace upslope::cli
