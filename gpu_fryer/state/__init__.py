"""The state directory: records, each GPU's last verdict, and its history."""
