// What the Python package needs beyond AscendCL's API. It is private, and may change.
#pragma once

#include "acl/acl.h"

extern "C" {

// aclInit with the config as text. It may be called again.
aclError upslopeAclConfigure(const char* json);

// Logs and stores an error as the API function `function` would, and returns `code`.
aclError upslopeAclRefuse(const char* function, aclError code, const char* message);
// Reports that a Python buffer of `size` bytes is too small for a copy of `count` bytes. `role` is
// "source" or "destination".
aclError upslopeAclRefuseCopy(const char* role, size_t count, size_t size);
// aclGetRecentErrMsg, without clearing it.
const char* upslopeAclPeekError();

// is_checking(), set_caller() and report() of check/check.h.
int upslopeAclIsChecking();
void upslopeAclSetCaller(const char* place);
void upslopeAclReport(const char* finding);

int upslopeAclHasAnyContext();

// aclrtMalloc on that device, whatever this thread's context.
aclError upslopeAclMallocOn(void** pointer, size_t size, int32_t device_id);

// A model description in which an open batch size is 1. The program need not destroy it.
aclmdlDesc* upslopeAclDescribeOneSample(uint32_t id);

// The number of bytes from the address to the end of its allocation; 0 if it is in none.
size_t upslopeAclBytesLeft(const void* address);

// Checks that the host may access these bytes, and sets `data` to them. They stay valid until the
// result is passed to upslopeAclGiveBack.
void* upslopeAclBorrow(const void* address, size_t size, void** data);
void upslopeAclGiveBack(void* loan);

void upslopeAclWarnOfCann(const char* module_folders);
}
