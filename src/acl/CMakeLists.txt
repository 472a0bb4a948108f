declare_layer(acl ascend compiler runtime)

# The libraries have the names that programs link. Each folder that is not one of the other three
# libraries goes into libascendcl.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
list(FILTER sources EXCLUDE REGEX "/(cblas|dvpp|op_compiler)/[^/]*$")
add_library(acl OBJECT ${sources})
target_link_libraries(acl PRIVATE layer::acl system::json Threads::Threads ${CMAKE_DL_LIBS})
add_library(ascendcl SHARED)
target_link_libraries(ascendcl PRIVATE acl)
foreach(folder cblas dvpp op_compiler)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(acl_${folder} SHARED ${sources})
  target_link_libraries(acl_${folder} PRIVATE ascendcl)
endforeach()
target_link_libraries(acl_dvpp PRIVATE layer::codecs system::yuv)
# In a unity build, GCC warns of its private types.
set_source_files_properties(dvpp/ffmpeg.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

foreach(library ascendcl acl_cblas acl_dvpp acl_op_compiler)
  target_link_libraries(${library} PRIVATE layer::acl upslope abi system::json Threads::Threads
                        ${CMAKE_DL_LIBS})
  # The exit handler and the streams' threads outlast a dlclose.
  target_link_options(${library} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete
    LINKER:-Bsymbolic-functions)
  set_target_properties(${library} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${UPSLOPE_PACKAGE_DIR}/lib
    INSTALL_RPATH "$ORIGIN")
  install(TARGETS ${library} LIBRARY DESTINATION lib)
endforeach()

# Some programs link the driver's library without calling it. An empty archive satisfies them, and
# nothing that looks for a driver at run time finds one.
file(WRITE ${UPSLOPE_PACKAGE_DIR}/lib/libascend_hal.a "!<arch>\n")
install(FILES ${UPSLOPE_PACKAGE_DIR}/lib/libascend_hal.a DESTINATION lib)

# The Python package reads its private functions' signatures from this header.
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/support/extensions.h
     ${UPSLOPE_PACKAGE_DIR}/extensions.h SYMBOLIC)
install(FILES support/extensions.h DESTINATION .)
