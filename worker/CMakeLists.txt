rankcast_component(worker USES model program LIBRARIES Boost::headers)

# The PyTorch worker is plain Python, and lies beside the compiled workers.
set(workers ${PROJECT_BINARY_DIR}/libexec/rankcast)
file(MAKE_DIRECTORY ${workers})
foreach(name torch_worker.py rankcast_torch)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/${name} ${workers}/${name} SYMBOLIC)
endforeach()
install(FILES ${PROJECT_SOURCE_DIR}/python/torch_worker.py DESTINATION libexec/rankcast)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/python/rankcast_torch DESTINATION libexec/rankcast PATTERN __pycache__ EXCLUDE)
