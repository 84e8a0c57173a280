rankcast_pytest(bundle)
