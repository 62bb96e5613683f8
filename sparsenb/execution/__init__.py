"""Runs compiled programs: takes and checks operands, calls machine code, and builds results."""
