"""Who may be evicted, for whom, and how few will do."""
