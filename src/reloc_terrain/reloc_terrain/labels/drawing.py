"""Drawing labels with their leaders."""

import cv2
import numpy as np

from reloc_core.poses import Array
from reloc_terrain.labels.rows import Label, Rows

DARK_COLOR, LIGHT_COLOR = (48, 36, 28), (255, 255, 255)  # BGR. Both are used, for contrast with sky, snow and rock.
BOX_OPACITY = 0.9


def draw_labels(image: Array, labels: list[Label], text_opacities: list[Array]) -> Array:
    """A copy of the BGR `image`. A leader passes behind other labels, and has a dot at each of its ends."""
    image, rows = image.copy(), Rows(*image.shape[1::-1])
    thickness = max(1, rows.font_size // 14)
    for label in labels:
        x, y = round(label.anchor_x), round(label.anchor_y)
        end_y = round(label.bottom if y > label.top else label.top - 1)
        for color, outline in ((LIGHT_COLOR, 1), (DARK_COLOR, 0)):
            radius = thickness // 2 + outline
            cv2.rectangle(image, (x - radius, y), (x + radius, end_y), color, cv2.FILLED)
            for center_y in (y, end_y):
                cv2.circle(image, (x, center_y), 2 * thickness + outline, color, cv2.FILLED, cv2.LINE_AA)
    for label, text_opacity in zip(labels, text_opacities):
        box = image[round(label.top) : round(label.bottom), round(label.left) : round(label.right)]
        background = box + BOX_OPACITY * (np.array(DARK_COLOR) - box)
        box[:] = np.rint(background + text_opacity[..., None] / 255 * (LIGHT_COLOR - background))
    return image
