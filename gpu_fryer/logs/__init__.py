"""Reading records back, from files and from logs that may hold many runs."""
