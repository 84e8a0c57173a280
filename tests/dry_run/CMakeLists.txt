rankcast_pytest(dry_run)
