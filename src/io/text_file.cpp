#include "io/text_file.h"

#include <iconv.h>

#include <algorithm>

#include "io/file_kind.h"

namespace upslope {
namespace {

std::string to_utf8(std::string_view text, const char* encoding) {
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(opened) == -1)
    fail("cannot read {} here; save it as UTF-8", encoding);
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string result(2 * text.size(), '\0');
  char* in = const_cast<char*>(text.data());
  char* out = result.data();
  size_t in_left = text.size();
  size_t out_left = result.size();
  const bool failed = iconv(opened, &in, &in_left, &out, &out_left) == static_cast<size_t>(-1);
  result.resize(result.size() - out_left);
  if (failed) {
    fail("line {} is not valid {}; save the file as UTF-8", std::ranges::count(result, '\n') + 1,
         encoding);
  }
  return result;
}

}  // namespace

std::string decode_text(const SharedBytes& file) {
  std::string_view text = file.text();
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return to_utf8(text, "UTF-16");
  if (text.find('\0') != std::string_view::npos) fail_wrong_kind(file, "text in UTF-8");
  while (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return to_utf8(text, "UTF-8");
}

}  // namespace upslope
