"""Whole vision towers: visops-model beside transformers' results and the fastest peers' times."""
