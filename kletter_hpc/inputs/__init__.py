"""Finding and reading the files of a corpus, in any format."""
