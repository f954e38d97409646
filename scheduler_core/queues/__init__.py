"""The tree of queues: shares, what each queue holds, and the limits on that."""
