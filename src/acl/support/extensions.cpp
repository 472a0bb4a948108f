#include "acl/support/extensions.h"

#include "acl/check/hazards.h"
#include "acl/mdl/models.h"
#include "acl/rt/context.h"
#include "ascend/cann.h"

using namespace upslope::acl;

aclError upslopeAclRefuse(const char* function, aclError code, const char* message) {
  return status_of(function, [&] { throw Failure(code, message); });
}

aclError upslopeAclRefuseCopy(const char* role, size_t count, size_t size) {
  return status_of("aclrtMemcpy", [&] {
    const bool is_source = std::string_view(role) == "source";
    refuse(ACL_ERROR_RT_PARAM_INVALID, "the copy is of {} bytes, but the {} has {}{}", count, role,
           size, is_source ? size_hint(size, count) : size_hint(count, size));
  });
}

const char* upslopeAclPeekError() { return recent_error().c_str(); }

int upslopeAclIsChecking() { return is_checking() ? 1 : 0; }

void upslopeAclSetCaller(const char* place) {
  status_of(__func__, [&] { set_caller(place); });
}

void upslopeAclReport(const char* finding) {
  status_of(__func__, [&] { report(finding); });
}

int upslopeAclHasAnyContext() { return value_of(__func__, 0, has_any_context); }

aclError upslopeAclMallocOn(void** pointer, size_t size, int32_t device_id) {
  return status_of("aclrtMalloc", [&] {
    board_of(device_id);
    *pointer = allocate(size, device_id);
  });
}

aclmdlDesc* upslopeAclDescribeOneSample(uint32_t id) {
  return value_of<aclmdlDesc*>("aclmdlGetDesc", nullptr, [&] {
    const std::shared_ptr<LoadedModel> model = model_of(id);
    const auto desc = make<ModelDesc>(Owner::library);
    desc->signature = model->signature->has_open_sizes
                          ? std::make_shared<Signature>(signature_of(model->executable, true))
                          : model->signature;
    return static_cast<aclmdlDesc*>(desc->handle);
  });
}

size_t upslopeAclBytesLeft(const void* address) {
  return value_of<size_t>(__func__, 0, [&]() -> size_t {
    const std::shared_ptr<Allocation> allocation = find_allocation(address);
    return allocation ? std::max<ptrdiff_t>(allocation->address + allocation->size -
                                                static_cast<const std::byte*>(address),
                                            0)
                      : 0;
  });
}

void* upslopeAclBorrow(const void* address, size_t size, void** data) {
  return value_of<void*>("acl.util", nullptr, [&] {
    const Region region = locate(address, size, "the memory");
    if (region.is_on_gpu())
      refuse(ACL_ERROR_INVALID_PARAM, "the memory is on {}; copy it with acl.rt.memcpy",
             region.device().name());
    if (region.is_device() && !settings().is_on_device) {
      report(fmt::format("the host touches device memory directly: {}; copy it with acl.rt.memcpy",
                         region.allocation->describe()));
    }
    note_access(region, false);
    *data = region.data;
    return new Region(region);
  });
}

void upslopeAclGiveBack(void* loan) {
  status_of(__func__, [&] { delete static_cast<Region*>(loan); });
}

void upslopeAclWarnOfCann(const char* module_folders) {
  warn_if_cann_is_hidden("acl module", module_folders);
}
