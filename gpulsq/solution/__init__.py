"""What a stage is asked for, what it answers, and when that answer is accepted."""
