rankcast_component(report USES planning measuring)
rankcast_embed(rankcast_report page_asset_files ${CMAKE_CURRENT_SOURCE_DIR}/html/assets/*)
