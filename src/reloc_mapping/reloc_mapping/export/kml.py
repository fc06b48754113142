"""A georeferenced map's camera path as KML, for Google Earth and GIS programs."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from reloc_core.geometry.geodesy import describe_geodetic_pose, enu_to_geodetic
from reloc_core.io.files import write_atomically
from reloc_core.io.outputs import OutputKind
from reloc_core.map.container import Map
from reloc_core.poses import Array
from reloc_core.runtime.terminal import escape_text
from reloc_mapping.alignment.frames import list_frame_indices
from reloc_mapping.alignment.terrain.vertical_datums import compute_altitude_offsets

KML_MAGIC_BYTES = b'<?xml version="1.0" encoding="UTF-8"?>\n<!-- reloc camera path -->\n'
KML_KIND = OutputKind.from_magic_bytes("a camera path that reloc wrote", KML_MAGIC_BYTES)
NONCHARACTER_ESCAPES = {0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"}  # XML forbids them, and `escape_text` keeps them


def export_kml(map: Map, path: Path) -> str:
    """Write a folder for each capture, with its path and a placemark for each frame. Return a summary."""
    assert map.datum
    poses = map.frame_poses
    geodetic = enu_to_geodetic(poses[:, :3, 3], map.datum)
    offsets = compute_altitude_offsets(geodetic, map.vertical_datum, "sea_level")
    geodetic[:, 2] += np.nan if offsets is None else offsets
    root = Element("kml", xmlns="http://www.opengis.net/kml/2.2")
    document = _add_feature(root, "Document", path.stem)
    for capture_index, capture_name in map.capture_names.items():
        folder = _add_feature(document, "Folder", capture_name or f"Capture {capture_index}")
        indices = list_frame_indices(map, capture_index)
        if len(indices) > 1:
            _add_geometry(_add_feature(folder, "Placemark", "Camera path"), "LineString", geodetic[indices])
        for index in indices:
            placemark = _add_feature(folder, "Placemark", map.frame_names[index])
            if np.isfinite(geodetic[index, 2]):
                _add_camera(placemark, geodetic[index], describe_geodetic_pose(poses[index], map.datum))
            _add_geometry(placemark, "Point", geodetic[[index]])
    indent(root)
    with write_atomically(path) as stream:
        stream.write(KML_MAGIC_BYTES + tostring(root, "unicode").encode() + b"\n")
    if np.isfinite(geodetic).all():
        return f"{len(poses):,} cameras, with altitudes above sea level"
    if map.vertical_datum == "ellipsoid":
        return f"{len(poses):,} cameras, clamped to the ground; for altitudes, install reloc[terrain] and proj-data"
    return f"{len(poses):,} cameras, clamped to the ground because their altitude is unknown"


def _add_fields(element: Element, **fields: str) -> Element:
    for tag, text in fields.items():
        SubElement(element, tag).text = text
    return element


def _add_feature(parent: Element, tag: str, name: str) -> Element:
    return _add_fields(SubElement(parent, tag), name=escape_text(name).translate(NONCHARACTER_ESCAPES))


def _add_geometry(placemark: Element, tag: str, geodetic: Array) -> None:
    """The altitudes of `geodetic` are above sea level, or NaN."""
    element, has_altitudes = SubElement(placemark, tag), np.isfinite(geodetic).all()
    if tag == "LineString" and not has_altitudes:
        _add_fields(element, tessellate="1")
    coordinates = " ".join("{1:.8f},{0:.8f},{2:.3f}".format(*row) for row in np.nan_to_num(geodetic))
    _add_fields(element, altitudeMode="absolute" if has_altitudes else "clampToGround", coordinates=coordinates)


def _add_camera(placemark: Element, geodetic: Array, attitude: dict[str, float | None]) -> None:
    """KML's tilt is 0 at the nadir, and its roll raises the camera's right side."""
    heading, pitch, roll = (attitude[name] or 0.0 for name in ("heading", "pitch", "roll"))
    latitude, longitude, altitude = geodetic
    fields = {"longitude": f"{longitude:.8f}", "latitude": f"{latitude:.8f}", "altitude": f"{altitude:.3f}"}
    fields |= {"heading": f"{heading:.3f}", "tilt": f"{90 + pitch:.3f}", "roll": f"{-roll:.3f}"}
    _add_fields(SubElement(placemark, "Camera"), **fields, altitudeMode="absolute")
