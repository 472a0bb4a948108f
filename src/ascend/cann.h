// Huawei's own toolkit, CANN, on a machine that has both.
#pragma once

#include <string_view>

namespace upslope::acl {

// Prints one warning if there is a real CANN, whose place `ours` takes. Python's module folders,
// separated by colons, are searched too.
void warn_if_cann_is_hidden(std::string_view ours, std::string_view module_folders = "");

}  // namespace upslope::acl
