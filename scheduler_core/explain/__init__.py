"""What a plan tells people: why each job waits, each queue's figures, and warnings."""
