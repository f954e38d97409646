"""Jobs: which pods belong together, their priority, their minimum, and what protects them."""
