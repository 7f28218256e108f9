"""Each feature through each interface, beside a script for only that: python -m benchmarks.interfaces [GROUP...]"""
