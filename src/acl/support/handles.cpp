#include "acl/support/handles.h"

#include <array>
#include <unordered_map>

namespace upslope::acl {
namespace {

constexpr std::array<std::string_view, 7> kNames = {"a context",          "a stream",
                                                    "an event",           "a data buffer",
                                                    "a dataset",          "a tensor description",
                                                    "a model description"};

// handle = kFirstHandle + 64 * serial number + 8 * Kind. No process has memory at such addresses.
constexpr uintptr_t kFirstHandle = uintptr_t{0xAC1} << 48;
uintptr_t handles_made = 0;

using Objects = std::unordered_map<const void*, std::shared_ptr<Object>>;

size_t kind_of(const void* handle) { return reinterpret_cast<uintptr_t>(handle) / 8 % 8; }

}  // namespace

void add_object(Kind kind, const std::shared_ptr<Object>& object, Owner owner) {
  const auto number = static_cast<size_t>(kind);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never dereferenced
  object->handle = reinterpret_cast<void*>(kFirstHandle + 64 * handles_made++ + 8 * number);
  if (owner == Owner::program) object->resource.acquire(kNames[number]);
  state<Objects>().emplace(object->handle, object);
}

void remove_object(Object& object) {
  object.resource.release();
  state<Objects>().extract(object.handle);
}

std::shared_ptr<Object> find_object(Kind kind, const void* handle) {
  const auto found = state<Objects>().find(handle);
  return found != state<Objects>().end() && kind_of(handle) == static_cast<size_t>(kind)
             ? found->second
             : nullptr;
}

void refuse_handle(Kind kind, const void* handle) {
  const std::string_view wanted = kNames[static_cast<size_t>(kind)];
  if (handle == nullptr) refuse(ACL_ERROR_INVALID_PARAM, "it needs {}, but got null", wanted);
  const aclError code = kind <= Kind::event ? ACL_ERROR_RT_INVALID_HANDLE : ACL_ERROR_INVALID_PARAM;
  const uintptr_t offset = reinterpret_cast<uintptr_t>(handle) - kFirstHandle;
  if (offset >= 64 * handles_made || offset % 8 != 0 || kind_of(handle) >= kNames.size()) {
    refuse(code, "it needs {}, but {} is not a handle that AscendCL gave out", wanted, handle);
  }
  if (kind_of(handle) != static_cast<size_t>(kind)) {
    refuse(code, "it needs {}, but got {}; check the order of the arguments", wanted,
           kNames[kind_of(handle)]);
  }
  refuse(code, "it got {} that was already destroyed{}", wanted,
         fork_count() > 0 ? ", or that belongs to the process before fork" : "");
}

}  // namespace upslope::acl
