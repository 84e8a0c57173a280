if(NOT TARGET rankcast_cpu)
  return()
endif()

rankcast_test(executor rankcast_cpu rankcast_report)

if(TARGET rankcast_mpi)
  add_subdirectory(proof)
  rankcast_pytest(run)
endif()
