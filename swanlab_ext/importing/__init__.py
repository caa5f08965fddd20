"""From runs to SwanLab experiments."""
