#include "acl/support/log.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdarg>

#include "ascend/settings.h"
#include "core/error.h"
#include "core/text.h"

namespace upslope::acl {
namespace {

std::atomic<int>& log_level() {
  static std::atomic<int> level =
      parse_number<int>(environment("ASCEND_GLOBAL_LOG_LEVEL")).value_or(ACL_ERROR);
  return level;
}

}  // namespace

void set_log_level(int lowest) { log_level() = lowest; }

void log(aclLogLevel level, std::string_view message) {
  constexpr std::array<std::string_view, 4> kNames = {"DEBUG", "INFO", "WARNING", "ERROR"};
  if (level < log_level()) return;
  const std::string line = fmt::format("[{}] {}\n", kNames[std::clamp<int>(level, 0, ACL_ERROR)],
                                       printable_lines(message));
  std::fputs(line.c_str(), environment("ASCEND_SLOG_PRINT_TO_STDOUT") == "1" ? stdout : stderr);
}

}  // namespace upslope::acl

void aclAppLog(aclLogLevel level, const char* function, const char* file, uint32_t line,
               const char* format, ...) try {
  if (format == nullptr) return;
  std::array<char, 4096> text{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  upslope::acl::log(level, fmt::format("{}:{} {}: {}", file != nullptr ? file : "", line,
                                       function != nullptr ? function : "", text.data()));
} catch (const std::bad_alloc&) {
  std::fputs(format, stderr);
}
