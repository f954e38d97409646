"""Turns snapshots and plans into the rows that pages and the API read, and stores those that changed."""
