"""Trainer callbacks. Import one from `.transformers`, `.paddlenlp` or `.paddleformers`; the rest is their core."""
