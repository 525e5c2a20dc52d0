"""Images with their boxes, for the report. A key below names the colours, so no name covers an object."""

from collections import Counter
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

from raysearch.tasks.detection.data.split import Target

COLOURS = ("#E69F00", "#0072B2", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442")  # Okabe and Ito
OTHERS = "#6B7280"
SIDE, GAP, LINE = 320, 6, 26
"""In pixels: an image's longer side, the space between two, and a line of the key."""
KEY_WIDTH = 200
NAME_LENGTH = 18


def panels(rows: Sequence[Sequence[tuple[Tensor, Target]]], names: Sequence[str]) -> Tensor:
    """A grid of padded uint8 images with their boxes, as one 3×H×W. The commonest classes have colours."""
    counts = Counter(label for row in rows for _, target in row for label in target.labels.tolist())
    commonest = sorted(label for label, _ in counts.most_common(len(COLOURS)))
    colours = dict(zip(range(len(names)) if len(names) <= len(COLOURS) else commonest, COLOURS, strict=False))
    key = [(" ".join(names[label].split())[:NAME_LENGTH], colour) for label, colour in colours.items()]
    key += [("others", OTHERS)] if len(counts) > len(colours) else []
    drawn = [[_panel(image, target, colours) for image, target in row] for row in rows]
    step = max(picture.height for row in drawn for picture in row) + GAP
    width = len(rows[0]) * (SIDE + GAP) - GAP
    across = width // KEY_WIDTH
    sheet = Image.new("RGB", (width, len(rows) * step + LINE * -(-len(key) // across)), "white")
    for down, row in enumerate(drawn):
        for right, panel in enumerate(row):
            sheet.paste(panel, (right * (SIDE + GAP), down * step))
    pen = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(16)
    for number, (name, colour) in enumerate(key):
        left, top = number % across * KEY_WIDTH, len(rows) * step + number // across * LINE
        pen.rectangle((left, top + 2, left + 16, top + 18), fill=colour)
        pen.text((left + 22, top), name, "black", font)
    picture: Tensor = pil_to_tensor(sheet)
    return picture


def _panel(image: Tensor, target: Target, colours: dict[int, str]) -> Image.Image:
    height, width = target.size
    scale = SIDE / max(target.size)
    panel: Image.Image = to_pil_image(image[:, :height, :width].cpu()).convert("RGB")
    panel = panel.resize((max(round(width * scale), 1), max(round(height * scale), 1)))
    pen = ImageDraw.Draw(panel)
    for box, label in zip((target.boxes.cpu() * scale).tolist(), target.labels.tolist(), strict=True):
        left, top, right, bottom = box
        corners = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
        pen.line(corners, colours.get(label, OTHERS), width=2)
    return panel
