rankcast_test(check rankcast_program)
