"""What every program shares: arguments, terminal output and thread pools."""
