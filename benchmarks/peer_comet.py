"""COMET's side of `teacher_speed`, which runs in COMET's own environment.

`build FOLDER ENCODER` writes a checkpoint in COMETKiwi's layout, with that encoder's trained weights and a random head.
`predict FOLDER PAIRS` prints the seconds and the scores of COMET's own `predict`, with its default settings.
"""

import json
import runpy
import sys
import time
from pathlib import Path

import pytorch_lightning
import torch
import yaml

comet = runpy.run_path(str(Path(__file__).parents[1] / "kletter_hpc/teachers/comet.py"))["import_comet"]()


def build(folder, encoder):
    torch.manual_seed(0)
    has_weights = any(Path(encoder).glob("*.safetensors"))
    options = {"input_segments": ["mt", "src"], "layer_transformation": "softmax", "layer_norm": False}
    model = comet.models.UnifiedMetric(pretrained_model=encoder, load_pretrained_weights=has_weights, **options)
    settings = dict(model.hparams, class_identifier="unified_metric")
    (folder / "checkpoints").mkdir(parents=True)
    (folder / "hparams.yaml").write_text(yaml.safe_dump(settings))
    state = {"state_dict": model.state_dict(), "hyper_parameters": settings}
    torch.save(state | {"pytorch-lightning_version": pytorch_lightning.__version__}, folder / "checkpoints/model.ckpt")


def predict(folder, pairs):
    model = comet.load_from_checkpoint(str(folder / "checkpoints/model.ckpt"))
    samples = [{"src": source, "mt": target} for source, target in json.loads(Path(pairs).read_text())]
    options = {"gpus": int(torch.cuda.is_available()), "progress_bar": False}
    model.predict(samples[:2], **options)
    began = time.monotonic()
    scores = model.predict(samples, **options).scores
    print(json.dumps([time.monotonic() - began, scores]))


if __name__ == "__main__":
    {"build": build, "predict": predict}[sys.argv[1]](Path(sys.argv[2]), sys.argv[3])
