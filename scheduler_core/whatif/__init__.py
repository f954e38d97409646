"""Answers about a cluster that change nothing: what an edit would do, why a share is so, and what would start a job."""
