rankcast_pytest(formats)
