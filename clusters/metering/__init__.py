"""History and usage. Both are read off meters that only ever add up, so any period is the difference of two readings."""
