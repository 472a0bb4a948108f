// How a Model opens in libupslope_runtime, which has no importers.
#include "ascend/model_path.h"
#include "core/error.h"
#include "io/op_file.h"
#include "serving/om_model.h"

namespace upslope {
namespace {

Model open_compiled(const Path& path, Device& device, int threads, const CustomOperators& custom) {
  check_thread_cap(threads);
  return about_file(path, [&] {
    const SharedBytes file = map_file(path);
    if (!is_om(file, path))
      fail("the runtime alone opens only .om files; run `upslope compile` on this one first");
    return open_om(file, device, threads, custom);
  });
}

}  // namespace

Model::Model(const Path& path, const std::string& device, int threads, const Path& op_file)
    : Model(
          open_compiled(file_to_load(path), find_device(device), threads, load_op_file(op_file))) {}

}  // namespace upslope
