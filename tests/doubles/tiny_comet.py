"""Run in COMET's environment: writes an untrained two-layer model in COMETKiwi's layout. Its scores mean nothing.

With a file of pairs as second argument, it prints what COMET's own `predict` gives them instead.
"""

import json
import sys
from pathlib import Path

import pytorch_lightning
import torch
import transformers
import yaml

from kletter_hpc.teachers.comet import import_comet

comet = import_comet()


def build(folder):
    encoder, base = folder / "encoder", "FacebookAI/xlm-roberta-base"
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    transformers.AutoConfig.from_pretrained(base, initializer_range=0.5, **sizes).save_pretrained(encoder)
    transformers.AutoTokenizer.from_pretrained(base).save_pretrained(encoder)
    torch.manual_seed(0)
    options = {"input_segments": ["mt", "src"], "word_layer": 2, "hidden_sizes": [32], "final_activation": "Sigmoid"}
    model = comet.models.UnifiedMetric(pretrained_model=str(encoder), load_pretrained_weights=False, **options)
    settings = dict(model.hparams, class_identifier="unified_metric")
    (folder / "hparams.yaml").write_text(yaml.safe_dump(settings))
    (folder / "checkpoints").mkdir()
    state = {"state_dict": model.state_dict(), "hyper_parameters": settings}
    torch.save(state | {"pytorch-lightning_version": pytorch_lightning.__version__}, folder / "checkpoints/model.ckpt")


def predict(folder, pairs):
    model = comet.load_from_checkpoint(str(folder / "checkpoints/model.ckpt"))
    samples = [{"src": source, "mt": target} for source, target in json.loads(pairs.read_text())]
    print(json.dumps(model.predict(samples, gpus=0, num_workers=0, progress_bar=False).scores))


if __name__ == "__main__":
    (build if len(sys.argv) == 2 else predict)(*map(Path, sys.argv[1:]))
