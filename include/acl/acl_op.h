/**
 * @file
 * Single operators (the aclop calls) are not supported. This header exists because programs include
 * it without using them.
 */
#ifndef UPSLOPE_ACL_ACL_OP_H
#define UPSLOPE_ACL_ACL_OP_H

#include "acl_base.h"
#include "acl_rt.h"

#endif
