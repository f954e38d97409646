"""Reports a cycle's outcome: statuses and Events in the cluster, and jobs' timelines in the database."""
