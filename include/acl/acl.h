/* Upslope's implementation of the AscendCL API. It is independent of Huawei, and uses no NPU. */
#ifndef UPSLOPE_ACL_ACL_H
#define UPSLOPE_ACL_ACL_H

#include "acl_mdl.h"
#include "acl_op.h"
#include "acl_rt.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ACL_MAJOR_VERSION 1
#define ACL_MINOR_VERSION 1
#define ACL_PATCH_VERSION 0

/* The path may be null, empty, or a JSON file. */
aclError aclInit(const char* configPath);
aclError aclFinalize(void);
aclError aclrtGetVersion(int32_t* majorVersion, int32_t* minorVersion, int32_t* patchVersion);

/* Why this thread's last failed call failed. Reading it clears it; null if there is none. */
const char* aclGetRecentErrMsg(void);

#ifdef __cplusplus
}
#endif

#endif
