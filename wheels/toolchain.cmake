# Builds for glibc 2.28 with conda-forge's GCC. The environment names the architecture, in
# WHEEL_ARCH, and the folder that toolchain.py has filled, in WHEEL_ROOT.
set(arch $ENV{WHEEL_ARCH})
set(root $ENV{WHEEL_ROOT})
set(prefix ${root}/${arch}/prefix)

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR ${arch})
set(CMAKE_C_COMPILER ${root}/compilers/bin/${arch}-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${root}/compilers/bin/${arch}-conda-linux-gnu-g++)

# Nothing may come from this machine's own folders.
set(CMAKE_PREFIX_PATH ${prefix} ${CMAKE_PREFIX_PATH})
set(CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)
set(CMAKE_IGNORE_PATH /usr/include /usr/local/include)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH OFF CACHE BOOL "")

set(CMAKE_C_FLAGS_INIT "-pthread -ffile-prefix-map=${root}/=")
set(CMAKE_CXX_FLAGS_INIT "${CMAKE_C_FLAGS_INIT}")
# -lstdc++ finds the linker script in cxx_runtime first. What comes from an archive stays private.
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT
      "-L${root}/${arch}/cxx_runtime -Wl,--exclude-libs,ALL,-rpath-link,${prefix}/lib")
endforeach()
