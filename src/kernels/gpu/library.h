#pragma once

#include <initializer_list>
#include <string>

#include "core/error.h"

namespace upslope::gpu {

// A shared library that is looked for at run time, and then stays loaded.
class Library {
 public:
  // Loads the first of `names` that it can. If there is none, throws an error that ends in
  // `advice`.
  Library(std::initializer_list<const char*> names, const char* advice);

  template <typename Function>
  Function* get(const char* name) const {
    return reinterpret_cast<Function*>(find(name));
  }

 private:
  void* find(const char* name) const;

  void* handle_ = nullptr;
};

// The process's table of an optional library's functions; null if the library cannot be loaded.
template <typename Functions>
const Functions* if_present() {
  static const Functions* const functions = []() -> const Functions* {
    try {
      return new Functions;
    } catch (const Error&) {
      return nullptr;
    }
  }();
  return functions;
}

}  // namespace upslope::gpu
