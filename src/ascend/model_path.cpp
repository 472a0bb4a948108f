#include "ascend/model_path.h"

#include "graph/om_file.h"

namespace upslope {

Path our_file_for(const Path& path) {
  try {
    std::error_code unknown;
    if (!std::filesystem::is_regular_file(path, unknown) || !is_huawei_om(map_file(path)))
      return path;
    return Path(path).replace_extension(".upslope.om");
  } catch (const Error&) {
    return path;  // whoever opens it next reports why it cannot be read
  }
}

Path file_to_load(const Path& path) {
  std::error_code unknown;
  const Path ours = our_file_for(path);
  return std::filesystem::exists(ours, unknown) ? ours : path;
}

}  // namespace upslope
