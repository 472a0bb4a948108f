#pragma once

#include <string_view>

#include "acl/acl.h"

namespace upslope::acl {

inline constexpr int kLogOff = ACL_ERROR + 1;

// The initial level is ASCEND_GLOBAL_LOG_LEVEL, or ACL_ERROR if that is not set.
void set_log_level(int lowest);

void log(aclLogLevel level, std::string_view message);

}  // namespace upslope::acl
