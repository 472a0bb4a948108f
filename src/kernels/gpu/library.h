#pragma once

#include <initializer_list>
#include <string>

#include "core/error.h"

namespace upslope::gpu {

// A shared library that is looked for at run time, and then stays loaded.
class Library {
 public:
  // Takes the first of these that loads. Throws `advice` if none does.
  Library(std::initializer_list<const char*> names, const char* advice);

  template <typename Function>
  Function* get(const char* name) const {
    return reinterpret_cast<Function*>(find(name));
  }

 private:
  void* find(const char* name) const;

  void* handle_ = nullptr;
};

// The one table of a library's functions; null if it cannot be loaded.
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
