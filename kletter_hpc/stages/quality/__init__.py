"""The quality stages: a teacher scores a sample (the pilot), and a proxy learns from it to score the rest."""
