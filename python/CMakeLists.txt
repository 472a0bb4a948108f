find_python_package(nanobind_folder nanobind)
find_package(nanobind CONFIG REQUIRED PATHS ${nanobind_folder}/cmake NO_DEFAULT_PATH)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN upslope ${sources})
target_include_directories(_core PRIVATE .)
target_link_libraries(_core PRIVATE upslope_internal)
set_target_properties(_core PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${UPSLOPE_PACKAGE_DIR}
  INSTALL_RPATH "$ORIGIN/lib")

file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/upslope
     upslope/*.py upslope/py.typed)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/upslope/${module} ${UPSLOPE_PACKAGE_DIR}/${module}
       SYMBOLIC)
endforeach()

nanobind_add_stub(core_stub
  MODULE upslope._core
  OUTPUT ${UPSLOPE_PACKAGE_DIR}/_core.pyi
  PYTHON_PATH ${UPSLOPE_PACKAGE_DIR}/..
  DEPENDS _core
  INCLUDE_PRIVATE)

install(TARGETS _core LIBRARY DESTINATION .)
install(FILES ${UPSLOPE_PACKAGE_DIR}/_core.pyi DESTINATION .)
