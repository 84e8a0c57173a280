# Every rank runs every test, so that one launch serves all scenarios; rank 0 judges.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(test_proof ${sources})
target_link_libraries(test_proof PRIVATE rankcast_test_main rankcast_cpu rankcast_simulator)
add_dependencies(test_proof rankcast_mpi)
target_compile_definitions(test_proof PRIVATE RANKCAST_MPI_MODULE="$<TARGET_FILE:rankcast_mpi>")
set_target_properties(test_proof PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
if(RANKCAST_OPEN_MPI)
  set(options --allow-run-as-root --oversubscribe --bind-to none --host localhost)
endif()
add_test(NAME proof COMMAND ${MPIEXEC_EXECUTABLE} ${options} -n 4 $<TARGET_FILE:test_proof>)
set(settings OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_plm=isolated
             OMPI_MCA_mpi_yield_when_idle=1 OPENBLAS_NUM_THREADS=1)
set_tests_properties(proof PROPERTIES ENVIRONMENT "${settings}" TIMEOUT 900)
