rankcast_component(model LIBRARIES Boost::headers nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)
rankcast_embed(rankcast_model model_preset_files ${PROJECT_SOURCE_DIR}/scenarios/models/*.json)
rankcast_embed(rankcast_model machine_profile_files ${PROJECT_SOURCE_DIR}/scenarios/machines/*.json)
