if(NOT TARGET upslope::upslope)
  get_filename_component(_upslope_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(upslope::upslope SHARED IMPORTED)
  set_target_properties(upslope::upslope PROPERTIES
    IMPORTED_LOCATION "${_upslope_prefix}/lib/libupslope.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_upslope_prefix}/include"
    INTERFACE_COMPILE_FEATURES cxx_std_20)
  unset(_upslope_prefix)
endif()
