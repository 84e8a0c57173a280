rankcast_component(calibrate USES lowering simulator worker LIBRARIES Eigen3::Eigen)
