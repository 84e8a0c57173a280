rankcast_component(search USES lowering simulator)
