#pragma once

#include <string>

#include "core/error.h"
#include "core/file.h"

namespace upslope::gpu {

// A shared library that is looked for at run time, and then stays loaded.
class Library {
 public:
  // Where a function comes from if the process already has one of its name.
  enum class Lookup : uint8_t {
    own,       // PyTorch may have loaded another release of the library
    preloaded  // as if the library were linked, which lets Oclgrind stand in for OpenCL
  };

  // `name` is a path, or a name for the loader to find. If it cannot be loaded, this throws the
  // loader's reason, and then any advice.
  explicit Library(const std::string& name, std::string_view advice = "",
                   Lookup lookup = Lookup::own);

  Path folder() const;

  // Throws if the library lacks it.
  template <typename Function>
  Function* get(const char* name) const {
    Function* const function = find<Function>(name);
    if (function == nullptr) fail("{} is too old: it has no {}", name_, name);
    return function;
  }
  template <typename Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(find_symbol(name));
  }

 private:
  void* find_symbol(const char* name) const;

  std::string name_;
  Lookup lookup_;
  void* handle_;
};

}  // namespace upslope::gpu
