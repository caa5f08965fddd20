"""A made-up data set that a tiny model can learn in seconds."""

import random


def sums(count, seed=0):
    numbers = random.Random(seed)
    pairs = [(numbers.randrange(10), numbers.randrange(10)) for _ in range(count)]
    return [f"{'Please say: ' * (a % 2)}{a} plus {b} is {a + b}." for a, b in pairs]


PROMPTS = ["2 plus 3 is", "4 plus 4 is"]
REFERENCES = [" 5.", " 8."]
