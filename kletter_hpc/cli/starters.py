"""The commands init and demo, which give a new user a first config and a first run."""

import shutil
import sys
import textwrap
from pathlib import Path

import orjson

import kletter_hpc
from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.resources import TEMPLATES
from kletter_hpc.common.zstd import open_zstd


def write_template(name: str, file: Path | None) -> None:
    templates = {path.stem: path for path in sorted(TEMPLATES.glob("*.toml"))}
    if (template := templates.get(Path(name).name.lower().removesuffix(".toml"))) is None:
        raise KletterError(f"there is no template '{name}'; the templates are {', '.join(templates)}")
    file = file or Path(template.name)
    if str(file) == "-":
        print(template.read_text("utf-8"), end="")
        return
    if file.exists():
        raise KletterError(f"{file} exists; name another file, as in `kletter init {template.stem} other.toml`")
    shutil.copyfile(template, file)
    print(f"wrote {file}; set input.paths in it, then try `kletter doctor {file}`", file=sys.stderr)


def run_demo(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for source in (TEMPLATES / "demo").iterdir():
        if not (folder / source.name).exists():
            shutil.copyfile(source, folder / source.name)
    notice = "The demo's model, t5-small, is a toy, and its teacher is sentence similarity, not COMETKiwi."
    print(notice, "They show the pipeline, not the quality of a corpus.", sep="\n", file=sys.stderr)
    config = folder / "demo.toml"
    out = Path(kletter_hpc.run(config).run)
    if not kletter_hpc.verify(config).ok:
        raise KletterError(f"the demo's output does not verify; `kletter verify {config}` says why")
    with min((out / "translated").iterdir()).open("rb") as file:
        first = orjson.loads(open_zstd(file).readline())
    with (folder / "sample.jsonl").open("rb") as file:
        source = orjson.loads(file.readlines()[first["origin"]["row"]])
    print(
        f"\nSource:\n{textwrap.indent(source['text'], '  ')}\n\nTranslation:\n{textwrap.indent(first['text'], '  ')}\n"
    )
    print(
        f"Translations: {out / 'translated'}\nSplits:       {out / 'splits'}\nReport:       {out / 'report/index.html'}"
    )
