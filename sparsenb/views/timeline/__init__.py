"""The timeline: what each thread did during one recorded call."""
