"""The teachers. A teacher is a model that scores a translation against its source.

It scores either every document, or only a sample from which a cheap proxy learns to predict its scores.
"""

from kletter_hpc.teachers.base import Teacher, TeacherSetup
from kletter_hpc.teachers.pool import TeacherPool, check_environment


def start_teacher(setup: TeacherSetup) -> Teacher:
    """Start a teacher: one that runs itself, as the judge does, or else a copy of the model on each GPU."""
    return getattr(setup.kind, "start", TeacherPool)(setup)


def check_teacher(setup: TeacherSetup, thorough: bool) -> list[str]:
    """Raise an error if the teacher cannot run in its environment. With `thorough`, load its model too."""
    return getattr(setup.kind, "check", check_environment)(setup, thorough)
