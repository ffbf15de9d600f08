"""The stages that end a run: the splits, the topics, the report and the dataset card."""
