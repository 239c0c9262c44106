"""Scripts that measure or compare, and are not tests. Each needs PYTHONPATH=tests/python."""
