rankcast_component(program USES base LIBRARIES Boost::headers)
