"""A tiny ablation to run in tests."""

import contextlib
import runpy
import tomllib

from kletter_hpc.common.resources import TEMPLATES
from tests.support import Project, require_extra

DEMO = TEMPLATES / "ablate-demo"


class Ablation(Project):
    """The demo's, with one seed and the arms that a test sets."""

    def __init__(self, folder, texts=None):
        require_extra("lm_eval", "ablate")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.config, self.out, self.env = folder, folder / "ablate.toml", folder / "out", {}
        self.settings = tomllib.loads((DEMO / "ablate.toml").read_text()) | {"arms": {}}
        with contextlib.chdir(folder):
            demo = runpy.run_path(str(DEMO / "make_data.py"), run_name="__main__")
            if texts:
                demo["write_model"](texts, 1000)
        self.shuffled = demo["shuffled"]
        self.set(train={"seeds": [1], "branch_step": None})
