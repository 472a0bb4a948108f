find_python_package(nanobind_folder nanobind)
find_package(nanobind CONFIG REQUIRED PATHS ${nanobind_folder}/cmake NO_DEFAULT_PATH)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN upslope ${sources})
target_include_directories(_core PRIVATE .)
# GCC takes nanobind's empty optional arguments for uninitialised ones.
target_compile_options(_core PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
target_link_libraries(_core PRIVATE layer::api layer::autograd upslope abi)
set_target_properties(_core PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${UPSLOPE_PACKAGE_DIR}
  INSTALL_RPATH "$ORIGIN/lib")

file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/upslope upslope/*)
list(REMOVE_ITEM modules __pycache__)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/upslope/${module} ${UPSLOPE_PACKAGE_DIR}/${module}
       SYMBOLIC)
endforeach()

file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/acl ${UPSLOPE_PACKAGE_DIR}/../acl SYMBOLIC)

set(stubs ${UPSLOPE_PACKAGE_DIR}/_core.pyi ${UPSLOPE_PACKAGE_DIR}/_operators.pyi)
add_custom_command(
  OUTPUT ${stubs}
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/write_stubs.py $<TARGET_FILE:_core>
  DEPENDS _core write_stubs.py)
add_custom_target(stubs ALL DEPENDS ${stubs})

install(TARGETS _core LIBRARY DESTINATION .)
install(FILES ${stubs} DESTINATION .)
