find_python_package(nanobind_folder nanobind)
find_package(nanobind CONFIG REQUIRED PATHS ${nanobind_folder}/cmake NO_DEFAULT_PATH)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
# STABLE_ABI takes effect only where the wheel asks for it.
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN upslope ${sources})
target_include_directories(_core PRIVATE .)
# GCC takes nanobind's empty optional arguments for uninitialised ones.
target_compile_options(_core PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
target_link_libraries(_core PRIVATE layer::api layer::jit upslope abi)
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

# The operators' docstrings are the /// comments on their C++ declarations.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/include/upslope/ops/*.h ${PROJECT_SOURCE_DIR}/src/ops/*.h)
set(descriptions ${UPSLOPE_PACKAGE_DIR}/_descriptions.py)
add_custom_command(
  OUTPUT ${descriptions}
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/write_descriptions.py ${descriptions}
          ${headers}
  DEPENDS ${headers} write_descriptions.py)

set(stubs _core.pyi _functional.pyi _linalg.pyi _operators.pyi)
if(UPSLOPE_STUBS)
  list(TRANSFORM stubs PREPEND ${UPSLOPE_STUBS}/)
else()
  list(TRANSFORM stubs PREPEND ${UPSLOPE_PACKAGE_DIR}/)
  add_custom_command(
    OUTPUT ${stubs}
    COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/write_stubs.py $<TARGET_FILE:_core>
    DEPENDS _core ${descriptions} write_stubs.py upslope/_help.py)
endif()
add_custom_target(stubs ALL DEPENDS ${descriptions} ${stubs})

install(TARGETS _core LIBRARY DESTINATION .)
install(FILES ${descriptions} ${stubs} DESTINATION .)
