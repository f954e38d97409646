"""History and usage. Both come from meters that only add up, so a period is the difference of two readings."""
