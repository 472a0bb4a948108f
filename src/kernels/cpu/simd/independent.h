#pragma once

// Put before a plain loop whose iterations do not depend on each other, so that it is vectorised
// without checks for overlap. Clang's pragma for that also demands success, and warns without it.
#ifdef __clang__
#define UPSLOPE_INDEPENDENT
#else
#define UPSLOPE_INDEPENDENT _Pragma("GCC ivdep")
#endif
