"""Reporting how the camera that locating used differs from the calibration that it was given."""

from dataclasses import replace

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.correction import SHUTTER_PARAMETERS, Correction

type CorrectionReport = dict[str, float | str]


def describe_correction(camera: Camera, calibration: Camera) -> CorrectionReport:
    """The `correction` of a JSON row. It is empty if `camera` is `calibration`, at any image size."""
    parameters = (camera.correction or Correction())._asdict()
    report: CorrectionReport = {name: float(f"{value:.4g}") for name, value in parameters.items() if value}
    alternative = calibration.alternative and calibration.alternative.adapt_to_image_size(*camera.size)
    if replace(camera, correction=None) == alternative:
        report["image"] = "rectified" if camera.rectification else "raw"
    if calibration.focal_sigma:
        report.pop("focal", None)  # It is relative to a guess.
    return report | {"focal_length": round(camera.focal_length, 2)} if report or calibration.focal_sigma else {}


def format_lens_correction(report: CorrectionReport) -> str:
    """What was corrected, and the fix. It is empty for a rolling shutter alone, which no calibration describes."""
    ignored_names = ("image", "focal_length", *Correction._fields[SHUTTER_PARAMETERS])
    parameters = ", ".join(f"{name} {value:+.3g}" for name, value in report.items() if name not in ignored_names)
    sentences = []
    if "image" in report:
        matrices = "K and D" if report["image"] == "raw" else "P and R"
        sentences.append(f"the images are {report['image']}, so the calibration's {matrices} were used")
    if parameters:
        focal_length = f"a focal length of {report['focal_length']:.1f} pixels"
        sentences.append(f"the calibration was corrected by {parameters}, to {focal_length}")
    advice = "calibrate the camera again" if parameters else "give the calibration of these images"
    return "; ".join([*sentences, advice]) if sentences else ""
