rankcast_pytest(tuning)
