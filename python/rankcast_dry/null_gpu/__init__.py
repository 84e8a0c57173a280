"""What stands in for the GPU, for the values that it would compute, and for the other ranks."""
