"""pairsift against clip-retrieval: python -m benchmarks.speed"""
