function(set_kernel_flags target)
  # Register tiles are arrays of vectors, which SVE's sizeless types cannot be; such CPUs run NEON.
  # The other targets left out would only repeat their neighbours.
  target_compile_definitions(${target} PRIVATE
    "HWY_DISABLED_TARGETS=((HWY_AVX3-1)|HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
  target_compile_options(${target} PRIVATE -fno-math-errno -fno-trapping-math)
  if(NOT UPSLOPE_SANITIZERS)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O3>)
  endif()
endfunction()
