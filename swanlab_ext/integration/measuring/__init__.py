"""Count and time a training, on each rank and over all of them.

The `meter` runs in every training step. It has `batches` count the tokens, and `rank_time` time the data and the
forward pass. At each log, `totals` adds up the ranks' counts through the `exchange`, `stragglers` compares their
times, and `model_size` turns tokens into FLOPs. `first_batches` checks the data, which `sequences` takes apart.
"""
