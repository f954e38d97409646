"""Lists and watches a cluster's objects, and keeps the mirror equal to them."""
