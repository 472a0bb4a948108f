/* Of the media calls, only the allocator is supported. Link with -lacl_dvpp. */
#ifndef UPSLOPE_ACL_OPS_ACL_DVPP_H
#define UPSLOPE_ACL_OPS_ACL_DVPP_H

#include "../acl.h"

#ifdef __cplusplus
extern "C" {
#endif

aclError acldvppMalloc(void** devPtr, size_t size);
aclError acldvppFree(void* devPtr);

#ifdef __cplusplus
}
#endif

#endif
