rankcast_component(program USES base LIBRARIES Boost::headers nlohmann_json::nlohmann_json)
