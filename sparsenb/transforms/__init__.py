"""The passes from IR to IR. `compiler.pipeline` lists them in order."""
