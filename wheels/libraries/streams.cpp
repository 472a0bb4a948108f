// Since GCC 13, <iostream> refers to this function, and counts on the library that has it to set up
// the standard streams. An older library has no such function, and waits to be asked.
#include <ios>

extern "C" {
// NOLINTNEXTLINE(bugprone-reserved-identifier): std::ios_base_library_init
void _ZSt21ios_base_library_initv() {}
}

[[gnu::init_priority(101)]] const std::ios_base::Init kStreams;
