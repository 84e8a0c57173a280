rankcast_component(lowering USES model program)
