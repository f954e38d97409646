"""What lives for one cycle: the order of waiting jobs, their placement, evictions and reservations."""
