"""The commands' time and peak memory for 50 similar images of 512 × 512 pixels."""

import tempfile
from pathlib import Path

import numpy as np
from _common import cold_command, describe_machine, print_header, print_row

from jaxneuro import io

COUNT, SIDE = 50, 512


def run(folder: Path) -> None:
    random = np.random.default_rng(0)
    blocks = (random.random((32, 32)) < 0.5) ^ (random.random((COUNT, 32, 32)) < 0.1)
    images = blocks.repeat(SIDE // 32, axis=1).repeat(SIDE // 32, axis=2)
    files = [folder / f"{index}.png" for index in range(COUNT)]
    for file, image in zip(files, images, strict=True):
        io.write_bitmap(file, image)
    io.write_bitmap(folder / "probe.png", images[7] ^ (random.random((SIDE, SIDE)) < 0.2))
    print_header(["rule", "store, s", "store, MB", "recall, s", "recall, MB", "recalled"])
    for options in [], ["--rule", "exponential"], ["--rule", "hebb"]:
        store = cold_command("store", *files, *options, "--out", folder / "memory")
        rule = store.output["rule"] + ("" if options else ", by default")
        recall = cold_command("recall", folder / "memory", folder / "probe.png")
        cells = (cell for part in (store, recall) for cell in (f"{part.seconds:.1f}", round(part.megabytes)))
        print_row([rule, *cells, "yes" if recall.output["match"] == files[7].name else "no"])


if __name__ == "__main__":
    describe_machine()
    with tempfile.TemporaryDirectory() as scratch:
        run(Path(scratch))
