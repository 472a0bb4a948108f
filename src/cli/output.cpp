#include "cli/output.h"

#include <unistd.h>

#include "io/text.h"

namespace upslope::cli {

std::string printable(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    result += byte < ' ' || byte == 0x7F ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return result;
}

void print_error(std::string_view message) {
  std::fflush(stdout);
  std::vector<std::string> lines;
  for (const std::string_view line : split_lines(message)) lines.push_back(printable(line));
  std::fputs(fmt::format("upslope: error: {}\n", join(lines, "\n")).c_str(), stderr);
}

void print_json(const Json& document) {
  fmt::print("{}\n", document.dump(2, ' ', false, Json::error_handler_t::replace));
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
      const std::string padding(widths[i] - cell.size(), ' ');
      line += (alignment[i] == '>' ? padding + cell : cell + padding) + "  ";
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string format_bytes(size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGTPE";
  while (amount >= 1024) {
    amount /= 1024;
    prefixes.remove_prefix(1);
  }
  return fmt::format("{:.1f} {}iB", amount, prefixes[0]);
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
