file(GLOB sources CONFIGURE_DEPENDS check/*.cpp mdl/*.cpp rt/*.cpp support/*.cpp)
declare_layer(acl ascend runtime)
add_library(ascendcl SHARED ${sources})
target_link_libraries(ascendcl PRIVATE layer::acl upslope abi system::json Threads::Threads
                      ${CMAKE_DL_LIBS})
# Its exit handler and its streams' threads outlast a dlclose.
target_link_options(ascendcl PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)

add_library(acl_dvpp SHARED neighbours/dvpp.cpp)
target_include_directories(acl_dvpp PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(acl_dvpp PRIVATE ascendcl)
add_library(acl_cblas SHARED neighbours/empty.cpp)
add_library(acl_op_compiler SHARED neighbours/empty.cpp)

set(libraries ascendcl acl_dvpp acl_cblas acl_op_compiler)
set_target_properties(${libraries} PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${UPSLOPE_PACKAGE_DIR}/lib
  INSTALL_RPATH "$ORIGIN")
install(TARGETS ${libraries} LIBRARY DESTINATION lib)
