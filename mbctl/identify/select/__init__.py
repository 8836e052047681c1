"""Choosing a structure: tables of moves, and the one loop that tries them."""
