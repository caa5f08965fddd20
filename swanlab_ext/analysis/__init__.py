"""Pure functions from runs to figures and findings. docs/report.md explains each rule."""
