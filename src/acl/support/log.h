#pragma once

#include <string_view>

#include "acl/acl.h"

namespace upslope::acl {

inline constexpr int kLogOff = ACL_ERROR + 1;

// It starts as ASCEND_GLOBAL_LOG_LEVEL, or as ACL_ERROR.
void set_log_level(int lowest);

void log(aclLogLevel level, std::string_view message);

}  // namespace upslope::acl
