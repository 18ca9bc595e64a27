import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as hnp
from PIL import Image

from jaxneuro import io

INK = np.array([[1, 1, 1, 0], [1, 0, 0, 0], [1, 1, 0, 1]], bool)


def painted(ink, paper, dtype=np.uint8):
    return Image.fromarray(np.array([paper, ink], dtype)[INK.astype(int)])


@pytest.mark.parametrize(
    "image",
    [
        painted(0, 255),
        painted(10, 60),
        painted(200, 240),
        painted(0, 1),
        painted(20_000, 60_000, np.uint16),
        painted((200, 0, 0), (255, 255, 200)),
        painted((0, 0, 200), (255, 255, 255)).convert("P"),
        painted((0, 0, 0, 255), (0, 0, 0, 0)),
        painted((255, 255, 255, 255), (255, 255, 255, 0)),
        painted((255, 255, 0, 200), (0, 0, 0, 0)),
        painted((0, 255), (0, 0)),
    ],
)
def test_ink_is_found_in_any_image(image, tmp_path):
    image.save(tmp_path / "a.PNG")
    assert np.array_equal(io.read_bitmap(tmp_path / "a.PNG").ink, INK)


def test_photographs_are_turned_upright_and_scaled(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    large = painted(0, 255).resize((80, 60), Image.Resampling.NEAREST)
    large.rotate(90, expand=True).save(tmp_path / "a.jpg", exif=exif)
    assert np.array_equal(io.read_bitmap(tmp_path / "a.jpg", (3, 4)).ink, INK)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_of_every_format_is_turned_upright(orientation, tmp_path):
    stored = [
        INK,
        INK[:, ::-1],
        INK[::-1, ::-1],
        INK[::-1],
        INK.T,
        INK.T[::-1],
        INK.T[::-1, ::-1],
        INK.T[:, ::-1],
    ]
    paper, exif = ~stored[orientation - 1], Image.Exif()
    exif[0x0112] = orientation
    grey = Image.fromarray(paper).convert("L")
    for image in *map(grey.convert, ("1", "L", "P", "RGBA")), Image.fromarray(paper * np.uint16(60_000)):
        for name, options in ("a.tif", {}), ("b.tif", {"compression": "tiff_lzw"}), ("a.png", {}):
            image.save(tmp_path / name, exif=exif, **options)
            assert np.array_equal(io.read_bitmap(tmp_path / name).ink, INK)


def png(ink, paper, bits, transparent):
    """Written by the standard, since Pillow writes few depths."""

    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    samples = np.array([paper, ink])[INK.astype(int)].reshape(3, -1, 1)
    rows = np.packbits((samples >> np.arange(bits)[::-1] & 1).reshape(3, -1), axis=1)
    header = struct.pack(">IIBB3x", 4, 3, bits, {1: 0, 2: 4, 3: 2, 4: 6}[len(ink)])
    colour = chunk(b"tRNS", np.array(paper, ">u2").tobytes()) if transparent else b""
    pixels = zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes())
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + colour + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize(
    ("bits", "channels"), [(2, 1), (4, 1), *((bits, n) for bits in (8, 16) for n in (1, 2, 3, 4))]
)
def test_transparency_is_background_at_every_depth(bits, channels, tmp_path):
    white, alpha = 2**bits - 1, channels in (2, 4)
    for ink, paper in (white // 3, 0), (white, 0), (2 * white // 3, white // 3 + (bits == 16)), (0, white):
        colours = [ink] * (channels - alpha) + [white] * alpha, [paper] * (channels - alpha) + [0] * alpha
        (tmp_path / "a.png").write_bytes(png(*colours, bits, transparent=not alpha))
        assert np.array_equal(io.read_bitmap(tmp_path / "a.png").ink, INK)


@pytest.mark.parametrize("separator", ["", ",", ";", "\t"])
@given(hnp.arrays(bool, hnp.array_shapes(min_dims=2, max_dims=2, min_side=2)).filter(np.any))
def test_blank_rows_and_columns_of_a_grid_are_kept(tmp_path, separator, ink):
    text = "".join(separator.join(row) + "\n" for row in np.where(ink, "#", "" if separator else " "))
    for variant in text, f"My picture\n\n{text}\n", text.replace("\n", "\r\n").removesuffix("\r\n"):
        (tmp_path / "a.txt").write_bytes(variant.encode())
        assert np.array_equal(io.read_bitmap(tmp_path / "a.txt").ink, ink)


@pytest.mark.parametrize(
    "text",
    [
        "###.\n#...\n##.#",
        "\ufeffLetter F\r\n\r\nxxxo\r\nXOOO\r\nXXOX\r\n\r\n",
        "# my letter\n  # # # .\n  # . . .\n\n  # # . #\n",
        "###\n#\n## #\n",
        "\n### \n#  \n## # \n \n",
        "1110\n1000\n1101\n",
        "```text\n1110\n1000\n1101\n```\n",
        " 1  1 +1 -1\n 1 -1 -1 -1\n 1  1 -1  1\n",
        "1.0e+00 1.0e+00 1.0e+00 0.0e+00\n1 0 0 0\n1 1 0 1\n",
        "a,b,c,d\n1,1,1,0\n1,0,0,0\n,,,\n1,1,0,1\n",
        "Title;;;;\n;1,0;1,0;1,0;0,0\n;1;0;0;0;\n;1;1;0;1\n",
        '"TRUE"\t"TRUE"\ttrue\tFALSE\n1\t0\t0\t0\n1\t1\t0\t1\n',
        "x,x,x,\nx,,,\nx,x,,x\n",
        ",,,\nTitle,,,\nx,x,x,\n \nx,,,\n\nx,x,,x\n",
        "1,1,1,\n1,,,\n1,1,,1\n",
    ],
)
def test_grids_as_people_type_them(text, tmp_path):
    (tmp_path / "a.txt").write_bytes(text.encode())
    ink, known = io.read_bitmap(tmp_path / "a.txt")
    assert np.array_equal(ink, INK) and known.all()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "##.\n#.\n", "line 2: this row has 2 pixels"),
        ("a.txt", "#a.\n#..\n", "line 1: 'a' is no pixel"),
        ("a.csv", "0,255\n0,0\n", "line 1: '255' is no pixel"),
        ("a.csv", "1,nan\n0,0\n", "line 1: 'nan' is no pixel"),
        ("a.csv", "1,-1\n0,1\n", "line 2: the grid mixes"),
        ("a.csv", "1,0,1\n0,,1\n", "line 2: a cell is empty"),
        ("a.txt", "just words\n", "no grid"),
        ("a.heic", "\0ftyp\n", "an image's name ends in .png"),
        ("a.png", "##\n", "not an image"),
        ("a.pbm", "P4 4000 4000\n", "past the limit"),
        ("a.pbm", "P4 40 40\n", "truncated"),
    ],
)
def test_bad_pictures_are_refused(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(io.FileError, match=message):
        io.read_bitmap(tmp_path / name)


@given(hnp.arrays(bool, hnp.array_shapes(min_dims=2, max_dims=2, min_side=2)))
def test_what_is_written_is_read_back(tmp_path, ink):
    for suffix in "png", "webp", "gif", "pbm", "txt", "csv", "tsv":
        io.write_bitmap(tmp_path / f"a.{suffix}", ink)
        assert np.array_equal(io.read_bitmap(tmp_path / f"a.{suffix}").ink, ink)


@pytest.mark.parametrize(
    "rows", [[" ### ", "#   #", "#####", "#   #"], ["#   #", " # # "], ["#  ", " # ", "  #"]]
)
@pytest.mark.parametrize("mark", "1#x*")
def test_any_mark_may_stand_on_spaces(tmp_path, rows, mark):
    (path := tmp_path / "letter.txt").write_text("\n".join(rows).replace("#", mark))
    assert io.read_bitmap(path).ink.tolist() == [[cell == "#" for cell in row] for row in rows]
