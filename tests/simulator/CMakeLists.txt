rankcast_test(simulator rankcast_lowering rankcast_simulator Boost::headers)
