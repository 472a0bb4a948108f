function(set_kernel_flags target)
  # Register tiles are arrays of vectors, which SVE's sizeless types cannot be; such CPUs run NEON.
  # The other targets left out would only repeat their neighbours: the kernels themselves look for
  # the dot products of NEON_BF16 and of the later AVX-512 targets. Newer targets have lower bits.
  target_compile_definitions(${target} PRIVATE
    "HWY_DISABLED_TARGETS=(HWY_ARCH_ARM?HWY_NEON-1:(HWY_AVX3-1)|HWY_SSSE3)")
  # Where Highway has no vector baseline, take its scalar one with every compiler, as with GCC 12.2.
  # 1.0.3's emulated vectors gave wrong results under GCC 14.
  target_compile_definitions(${target} PRIVATE HWY_BROKEN_EMU128=1)
  target_compile_options(${target} PRIVATE -fno-math-errno -fno-trapping-math)
  if(NOT UPSLOPE_SANITIZERS)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O3>)
    # These loops are vectorised and unrolled by hand, so -O3 would only triple their build time.
    set(loops ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../src/kernels/cpu/elementwise)
    set_source_files_properties(${loops}/paired_loops.cpp ${loops}/scalar_loops.cpp
                                PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
  endif()
endfunction()
