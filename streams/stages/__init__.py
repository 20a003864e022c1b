"""The workers' stages: score, route and re-caption."""
