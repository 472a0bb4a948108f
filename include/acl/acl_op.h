/* Single operators (aclop*) are not supported. Programs include this file without using them. */
#ifndef UPSLOPE_ACL_ACL_OP_H
#define UPSLOPE_ACL_ACL_OP_H

#include "acl_base.h"
#include "acl_rt.h"

#endif
