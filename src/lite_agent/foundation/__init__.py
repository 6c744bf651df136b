"""What the kernel and the rest share that has nothing to do with agents. None of it is public."""
