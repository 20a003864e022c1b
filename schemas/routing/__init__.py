"""The pure functions that pick a pair's route and an id's next state."""
