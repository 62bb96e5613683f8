"""The pipeline: from a kernel or a loop nest, through every stage, to machine code."""
