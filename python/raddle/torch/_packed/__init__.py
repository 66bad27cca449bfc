"""Weights in 4 or 8 bits, for GEMMs whose activations stay 16-bit."""
