/**
 * @file
 * The memory calls of DVPP, a board's image and video hardware; the rest is not supported. Link
 * with `-lacl_dvpp`.
 */
#ifndef UPSLOPE_ACL_OPS_ACL_DVPP_H
#define UPSLOPE_ACL_OPS_ACL_DVPP_H

#include "../acl.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Allocates ordinary device memory, as `aclrtMalloc` does. */
aclError acldvppMalloc(void** devPtr, size_t size);

/** Frees memory from `acldvppMalloc`. */
aclError acldvppFree(void* devPtr);

#ifdef __cplusplus
}
#endif

#endif
