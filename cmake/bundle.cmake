# scripts/bundle sets this. It changes only what is linked, so a tree that is built already is not compiled again.
option(RANKCAST_BUNDLE "Link the programs so that they also run on glibc 2.34 with GCC 11's libstdc++" OFF)
if(NOT RANKCAST_BUNDLE)
  return()
endif()

add_library(rankcast_older_systems OBJECT ${CMAKE_CURRENT_LIST_DIR}/older_systems.cpp)
foreach(target rankcast rankcast_python rankcast-worker-cpu rankcast-worker-cuda rankcast_stand_in_worker)
  if(TARGET ${target})
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:rankcast_older_systems>)
    target_link_options(${target} PRIVATE LINKER:--wrap=hypot,--wrap=_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE)
  endif()
endforeach()
