"""Spreading the cases of a plan over the cards of a Ray cluster."""
