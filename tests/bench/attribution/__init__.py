"""Simulate eight hook agents and a person in one repository: `python -m tests.bench.attribution --help`."""
