#include "kernels/gpu/library.h"

#include <dlfcn.h>

namespace upslope::gpu {

Library::Library(std::initializer_list<const char*> names, const char* advice) {
  for (const char* name : names) {
    handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
  }
  fail("{} cannot be loaded; {}", *names.begin(), advice);
}

void* Library::find(const char* name) const {
  // A preloaded library, such as Oclgrind, takes precedence, as it would if this one were linked.
  void* symbol = dlsym(RTLD_DEFAULT, name);
  if (symbol == nullptr) symbol = dlsym(handle_, name);
  if (symbol == nullptr) fail("the GPU's libraries are too old: they have no {}", name);
  return symbol;
}

}  // namespace upslope::gpu
