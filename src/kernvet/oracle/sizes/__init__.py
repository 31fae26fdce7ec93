"""A problem's sizes: which constants they are, what they cost, and how they are cut to fit."""
