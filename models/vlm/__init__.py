"""Vision-language models, in this process or behind a server, with one interface."""
