#include "ascend/cann.h"

#include "ascend/settings.h"
#include "core/file.h"
#include "core/text.h"

namespace upslope::acl {
namespace {

// The first file of these names in these folders, unless `our_mark` lies beside it.
Path find_foreign(std::string_view folders, std::initializer_list<const char*> names,
                  const char* our_mark) {
  std::error_code unreadable;
  for (const Path folder : split_list(folders, ':')) {
    for (const char* name : names) {
      const Path file = folder / name;
      if (!folder.empty() && is_regular_file(file, unreadable) &&
          !exists(file.parent_path() / our_mark, unreadable))
        return file;
    }
  }
  return {};
}

Path find_cann(std::string_view module_folders) {
  std::string roots = "/usr/local/Ascend/ascend-toolkit/latest";
  for (const char* name : {"ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME", "DDK_PATH"})
    roots += ":" + environment(name);
  for (const Path& found :
       {find_foreign(environment("PATH"), {"atc", "npu-smi"}, "upslope"),
        find_foreign(environment("LD_LIBRARY_PATH"), {"libascendcl.so"}, "libupslope.so"),
        find_foreign(roots, {"lib64/libascendcl.so", "runtime/lib64/libascendcl.so"},
                     "libupslope.so"),
        find_foreign(roots, {"bin/atc"}, "upslope"),
        find_foreign(module_folders, {"acl.so", "acl/acl.so"}, "upslope")}) {
    if (!found.empty()) return found;
  }
  return {};
}

}  // namespace

void warn_if_cann_is_hidden(std::string_view ours, std::string_view module_folders) {
  const Path found = find_cann(module_folders);
  if (found.empty()) return;
  fmt::print(stderr,
             "warning: Upslope's {} hides a real CANN ({}) and uses no NPU; for a board, leave the "
             "environment that has Upslope\n",
             ours, printable(found.string()));
}

}  // namespace upslope::acl
