/**
 * @file
 * Compiling single operators is not supported. This header exists because programs include it
 * without doing so.
 */
#ifndef UPSLOPE_ACL_ACL_OP_COMPILER_H
#define UPSLOPE_ACL_ACL_OP_COMPILER_H

#include "acl_op.h"

#endif
