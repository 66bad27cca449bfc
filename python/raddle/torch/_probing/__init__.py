"""Finds out what a module computes, by running its code on small tensors."""
