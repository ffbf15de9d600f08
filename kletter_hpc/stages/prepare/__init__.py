"""The prepare stage, which reads the input and counts its tokens, and the index stage, which forms the shards."""
