"""Makes operators' edits of queues and jobs in the cluster."""
