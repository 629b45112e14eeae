"""What a command leaves behind: its tables, its report and its summary."""
