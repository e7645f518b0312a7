"""Explaining losses and gradients that are not finite, and measuring what 16 bits cost a model."""
