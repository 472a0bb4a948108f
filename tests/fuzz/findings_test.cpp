#include <gtest/gtest.h>

#include "core/file.h"
#include "fuzz/targets.h"

namespace upslope {
namespace {

// Each of these once crashed, hung, or upset a sanitizer. A file's name starts with its target's.
TEST(Fuzz, FindingsRunOrAreRefused) {
  int count = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator(UPSLOPE_SOURCE_DIR "/tests/data/findings")) {
    const Path& file = entry.path();
    const std::string name = file.filename();
    EXPECT_NO_THROW(fuzz::run_target(name.substr(0, name.find('-')), map_file(file).text()))
        << name;
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace upslope
