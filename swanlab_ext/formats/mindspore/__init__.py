"""The frameworks on MindSpore: `mindformers`, `mindcv`, and MindSpore's own `monitors`. Each file is one format."""
