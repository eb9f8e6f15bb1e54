"""Examples that check their own results. Run one as `python3 -m examples.heat`."""
