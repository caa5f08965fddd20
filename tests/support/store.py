class MemoryStore(dict):
    """The three calls that both frameworks' key-value stores have."""

    def add(self, key, count):
        self[key] = super().get(key, 0) + count
        return self[key]

    def set(self, key, text):
        self[key] = text.encode()

    def get(self, key):
        return self[key]
