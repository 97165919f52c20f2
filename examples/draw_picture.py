"""Draws the demo's picture: `python examples/draw_picture.py picture.png`."""

import sys

from PIL import Image, ImageDraw

picture = Image.new("RGB", (640, 480), "skyblue")
draw = ImageDraw.Draw(picture)
draw.rectangle((0, 360, 640, 480), "forestgreen")
draw.ellipse((500, 40, 600, 140), "gold")
draw.rectangle((120, 230, 320, 390), "white", "black")
draw.polygon((100, 230, 220, 120, 340, 230), "firebrick", "black")
draw.rectangle((150, 300, 200, 390), "saddlebrown", "black")
draw.rectangle((240, 270, 290, 320), "lightblue", "black")
draw.rectangle((440, 290, 465, 390), "saddlebrown")
draw.ellipse((395, 190, 510, 305), "darkgreen")
picture.save(sys.argv[1])
