"""From a slide file to polygons: speed beside MONAI's sliding window, and memory on a gigapixel slide.

The large slides are synthetic layouts of real tiles from ``hubmap-train.tif``.
"""

import json
import tempfile
from pathlib import Path

import cv2
import numpy as np
import tifffile

from benchmarks.common import in_process, parser, peak_gigabytes, print_table, timed

TILE = 256


def build_slide(source, path, side, tissue):
    """A pyramid of ``side`` px at 1 micron a pixel, with a square of ``tissue`` px in its middle and glass around."""
    import imagecodecs

    block, start = tifffile.imread(source)[1500 : 1500 + 4 * TILE, 2000 : 2000 + 16 * TILE], (side - tissue) // 2
    block = np.vstack([block, block[::-1]] * 2)
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for scale in (1, 4, 16):
            small = cv2.resize(block, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
            length, repeat, encoded = side // scale, len(small) // TILE, {}

            def tiles(scale=scale, small=small, length=length, repeat=repeat, encoded=encoded):
                inside = [
                    (start <= (i + np.arange(TILE)) * scale) & ((i + np.arange(TILE)) * scale < start + tissue)
                    for i in range(0, length, TILE)
                ]
                for row, down in enumerate(inside):
                    for column, across in enumerate(inside):
                        key = (
                            down.any()
                            and across.any()
                            and (row % repeat, column % repeat, down.tobytes(), across.tobytes())
                        )
                        if key not in encoded:
                            own = small[row % repeat * TILE :, column % repeat * TILE :][:TILE, :TILE]
                            encoded[key] = imagecodecs.jpeg8_encode(
                                np.where((down[:, None] & across)[..., None], own, 240), level=85
                            )
                        yield encoded[key]

            options = {
                "tile": (TILE, TILE),
                "compression": "jpeg",
                "photometric": "ycbcr",
                "subfiletype": int(scale > 1),
                "metadata": None,
            }
            file.write(
                tiles(),
                shape=(length, length, 3),
                dtype=np.uint8,
                resolution=(1e4 / scale,) * 2,
                resolutionunit=3,
                **options,
            )


def export_network(model, path):
    import torch

    from histoshift.segmentation.segmenter import Segmenter

    segmenter = Segmenter.load(model)
    torch.jit.trace(segmenter.network(), torch.zeros(1, 512, 512, 3)).save(path)
    return segmenter.scale.mpp


def monai(slide, network, step, out):
    """MONAI's reader and sliding window at their usual settings, then OpenCV's contours."""
    import torch
    from monai.data import WSIReader
    from monai.inferers import sliding_window_inference

    def run():
        net, reader = torch.jit.load(network), WSIReader("openslide", channel_dim=-1)
        pixels = reader.get_data(reader.read(str(slide)), level=0)[0]
        small = cv2.resize(pixels, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
        inputs = torch.from_numpy(small).permute(2, 0, 1)[None].float()
        with torch.no_grad():
            logits = sliding_window_inference(inputs, 512, 4, lambda x: net(x.permute(0, 2, 3, 1)), mode="gaussian")
        mask = cv2.resize(logits[0, :-1].argmax(0).byte().numpy(), pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST)
        contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        Path(out).write_text(
            json.dumps([{"type": "Polygon", "coordinates": [(c[:, 0] + 0.5).tolist()]} for c in contours if len(c) > 3])
        )

    return timed(run)[0]


def ours(slide, model, precision, out):
    from histoshift import segment_run

    return timed(segment_run, model, slide, out, precision=precision, device="cpu", cache=False, overwrite=True)[0]


def dice(file, kidney):
    from histoshift.io.annotations.shapes import Outline
    from histoshift.io.annotations.studies import load_annotated
    from histoshift.metrics.segmentation import overlap_counts

    sides = [load_annotated(kidney / "hubmap-test.tif", path, None) for path in (file, kidney / "hubmap-test.geojson")]
    shared, found, wanted = overlap_counts(
        *([Outline("", o.shape) for o in s.objects] for s in sides), sides[0].region
    )[:3]
    return f"{2 * shared / (found + wanted):.3f}"


def main():
    arguments = parser(__doc__, peers=True)
    arguments.add_argument("--model", type=Path, required=True, help="the run that benchmarks.kidney trained")
    arguments.add_argument("--child", nargs=4)
    options = arguments.parse_args()
    if options.child:
        slide, tool, step, out = options.child
        seconds = (
            monai(slide, options.model, float(step), out) if tool == "monai" else ours(slide, options.model, tool, out)
        )
        print(json.dumps([seconds, peak_gigabytes()]))
        return
    kidney = (options.data / "kidney").resolve()
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        step = export_network(options.model, folder / "net.pt")
        build_slide(kidney / "hubmap-train.tif", folder / "60mm2.tif", 10_000, 7746)
        build_slide(kidney / "hubmap-train.tif", folder / "100000px.tif", 100_000, 20_000)
        for slide in (kidney / "hubmap-test.tif", folder / "60mm2.tif", folder / "100000px.tif"):
            for tool in ("bfloat16",) if "px" in slide.stem else ("monai", "float32", "bfloat16"):
                peer, out = tool == "monai", folder / ("peer.json" if tool == "monai" else "out")
                common = "-", "--peers", "-", "--model", folder / "net.pt" if peer else options.model.resolve()
                cost = in_process(
                    "benchmarks.slides",
                    *common,
                    "--child",
                    slide,
                    tool,
                    step,
                    out,
                    **{"python": options.peers} if peer else {},
                )
                file = out if peer else out / "outlines" / "hubmap-test.geojson"
                rows.append([slide.stem, tool, *cost, dice(file, kidney) if "test" in slide.stem else ""])
    print_table(["slide", "tool", "seconds", "peak GB", "Dice"], rows, 2)


if __name__ == "__main__":
    main()
