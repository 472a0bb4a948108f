# upslope::upslope is all of Upslope. upslope::runtime only runs .om files, from C++ or through
# AscendCL; link one or the other.
function(_upslope_import name library)
  get_filename_component(prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(upslope::${name} SHARED IMPORTED)
  set_target_properties(upslope::${name} PROPERTIES
    IMPORTED_LOCATION "${prefix}/lib/${library}"
    INTERFACE_INCLUDE_DIRECTORIES "${prefix}/include"
    INTERFACE_COMPILE_FEATURES cxx_std_20)
endfunction()

if(NOT TARGET upslope::upslope)
  _upslope_import(upslope libupslope.so)
  _upslope_import(runtime libupslope_runtime.so)
endif()
