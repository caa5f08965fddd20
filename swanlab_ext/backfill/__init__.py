"""From log folders to runs, and from runs to SwanLab experiments."""
