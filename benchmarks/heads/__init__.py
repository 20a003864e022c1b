"""Makes the heads and the embedded prompts in schemas/rule_sets/."""
