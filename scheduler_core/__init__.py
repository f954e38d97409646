"""The scheduling engine: a snapshot goes in and a plan comes out. No Django, no I/O and no clock."""
