// Handles are numbers that are never reused, so a stale or foreign one is always noticed.
#pragma once

#include <memory>

#include "acl/check/check.h"
#include "acl/support/call.h"

namespace upslope::acl {

enum class Kind : uint8_t { context, stream, event, data_buffer, dataset, tensor_desc, model_desc };

// Each derived type names its Kind as kKind.
struct Object {
  void* handle = nullptr;
  Resource resource;
};

enum class Owner : uint8_t { program, library };

void add_object(Kind kind, const std::shared_ptr<Object>& object, Owner owner);
void remove_object(Object& object);

// Null if the handle is not a live one of that kind.
std::shared_ptr<Object> find_object(Kind kind, const void* handle);
[[noreturn]] void refuse_handle(Kind kind, const void* handle);

template <typename T>
std::shared_ptr<T> make(Owner owner = Owner::program) {
  auto object = std::make_shared<T>();
  add_object(T::kKind, object, owner);
  return object;
}

template <typename T>
std::shared_ptr<T> find(const void* handle) {
  return std::static_pointer_cast<T>(find_object(T::kKind, handle));
}

template <typename T>
std::shared_ptr<T> get(const void* handle) {
  std::shared_ptr<T> object = find<T>(handle);
  if (!object) refuse_handle(T::kKind, handle);
  return object;
}

}  // namespace upslope::acl
