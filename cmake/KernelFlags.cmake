function(set_kernel_flags target)
  # Register tiles are arrays of vectors, which SVE's sizeless types cannot be; such CPUs run NEON.
  # The other targets left out would only repeat their neighbours.
  target_compile_definitions(${target} PRIVATE
    "HWY_DISABLED_TARGETS=((HWY_AVX3-1)|HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
  target_compile_options(${target} PRIVATE -fno-math-errno -fno-trapping-math)
  if(NOT UPSLOPE_SANITIZERS)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O3>)
    # These loops are vectorised and unrolled by hand, so -O3 would only triple their build time.
    set(loops ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../src/kernels/cpu/elementwise)
    set_source_files_properties(${loops}/paired_loops.cpp ${loops}/scalar_loops.cpp
                                PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
  endif()
endfunction()
