"""The only package that touches SwanLab's non-public parts."""
