"""The stage graph, which derives what is to be done, and running its tasks on this machine."""
