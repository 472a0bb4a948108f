// What the Python package needs beyond AscendCL's API. It is private, and may change.
#pragma once

#include "acl/acl.h"

extern "C" {

// aclInit with the config as text. It may be called again.
aclError upslopeAclConfigure(const char* json);

// Fails as an API function would.
aclError upslopeAclRefuse(const char* function, aclError code, const char* message);
// Fails a copy of `count` bytes that the program's own object, of `size` bytes, is too small for.
aclError upslopeAclRefuseCopy(const char* role, size_t count, size_t size);
// aclGetRecentErrMsg, without clearing it.
const char* upslopeAclPeekError();

int upslopeAclIsChecking();
void upslopeAclSetCaller(const char* place);
void upslopeAclReport(const char* finding);

int upslopeAclHasAnyContext();

// aclrtMalloc on that device, whatever this thread's context.
aclError upslopeAclMallocOn(void** pointer, size_t size, int32_t device_id);

// A description that counts an open batch size as 1. It is no leak if it is never destroyed.
aclmdlDesc* upslopeAclDescribeOneSample(uint32_t id);

// From the address to the end of its allocation; 0 if it is in none.
size_t upslopeAclBytesLeft(const void* address);

// Checks that the host may use these bytes, and keeps them valid until they are given back.
void* upslopeAclBorrow(const void* address, size_t size, void** data);
void upslopeAclGiveBack(void* loan);

void upslopeAclWarnOfCann(const char* module_folders);
}
