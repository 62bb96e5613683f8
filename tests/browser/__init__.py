"""Tests in a real browser. They share one JupyterLab."""
