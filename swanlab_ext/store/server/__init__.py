"""Sending runs to a SwanLab server."""
