"""What a pipeline knows: each id's verdict, the live policy and the block list."""
