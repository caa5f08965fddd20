"""From files to runs: sources, then launches, then ranks joined, then restarts joined."""
