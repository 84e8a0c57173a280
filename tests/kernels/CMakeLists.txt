if(TARGET rankcast_cpu)
  rankcast_test(kernels rankcast_cpu rankcast_self_check)
endif()
