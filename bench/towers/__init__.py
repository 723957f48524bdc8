"""Whole models: visops-model beside PyTorch's results and the fastest peers' times."""
