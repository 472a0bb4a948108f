#include "kernels/gpu/library.h"

#include <dlfcn.h>
#include <link.h>

namespace upslope::gpu {

Library::Library(const std::string& name, std::string_view advice, Lookup lookup)
    : name_(name), lookup_(lookup), handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr)
    fail("{} cannot be loaded ({}){}{}", name, dlerror(), advice.empty() ? "" : "; ", advice);
}

Path Library::folder() const {
  const link_map* loaded = nullptr;
  dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&loaded));
  return Path(loaded->l_name).parent_path();
}

void* Library::find_symbol(const char* name) const {
  void* const first = lookup_ == Lookup::preloaded ? dlsym(RTLD_DEFAULT, name) : nullptr;
  return first != nullptr ? first : dlsym(handle_, name);
}

}  // namespace upslope::gpu
