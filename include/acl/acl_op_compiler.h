/* Single operators (aclop*) are not supported. Programs include this file without using them. */
#ifndef UPSLOPE_ACL_ACL_OP_COMPILER_H
#define UPSLOPE_ACL_ACL_OP_COMPILER_H

#include "acl_op.h"

#endif
