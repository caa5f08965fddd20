"""What the adapters for PaddleNLP and PaddleFormers share.

`shared` has their framework and their callback. It reads the `gradient_norm`, which these Trainers do not log.
"""
