/**
 * @file
 * The aclblas calls are not supported. This header exists because programs include it without using
 * them.
 */
#ifndef UPSLOPE_ACL_OPS_ACL_CBLAS_H
#define UPSLOPE_ACL_OPS_ACL_CBLAS_H

#include "../acl.h"

#endif
