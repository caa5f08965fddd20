"""Trainer callbacks. Import one from `.transformers` or `.paddlenlp`; the other modules are their core."""
