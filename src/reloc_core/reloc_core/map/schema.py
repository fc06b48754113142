"""The stored keys, types and shapes of formats 3 to 5. A key changes only with a migration."""

import math

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.uncertainty import UncertaintyModel
from reloc_core.map.alignment_uncertainty import AlignmentUncertainty
from reloc_core.map.keyframe_covariances import KeyframeCovariances
from reloc_core.map.layers import (
    AliasTransforms,
    FeatureDatabase,
    Gallery,
    Keyframes,
    Landmarks,
    Observations,
    RegressorLayer,
)
from reloc_core.map.records import BOOLEAN, BYTE, BYTES, FLOAT, INTEGER, JSON, NUMBER, TEXT, TUPLE, Field, Record
from reloc_core.map.site_layers import (
    COLOR_HISTOGRAM_SHAPE,
    ColorSamples,
    InvertedFile,
    SubmapAliases,
    SubmapClassifier,
    SubmapTable,
)
from reloc_core.map.terrain_layers import HorizonGrid, Terrain
from reloc_core.poses import Similarity

CAMERA = Record(
    "camera",
    Camera,
    {
        "width": Field("width", NUMBER),
        "height": Field("height", NUMBER),
        "fx": Field("fx", NUMBER),
        "fy": Field("fy", NUMBER),
        "cx": Field("cx", NUMBER),
        "cy": Field("cy", NUMBER),
        "model": Field("model", TEXT),
        "distortion": Field("distortion", NUMBER, ("coefficients",), TUPLE),
        "binning": Field("binning", NUMBER, (2,), TUPLE),
        "roi": Field("roi", NUMBER, (4,), TUPLE, is_optional=True),
        "rectification": Field("rectification", NUMBER, (9,), TUPLE, is_optional=True),
        "skew": Field("skew", NUMBER, is_optional=True),
    },
)
UNCERTAINTY_MODEL = Record(
    "uncertainty_model",
    UncertaintyModel,
    {
        "weights": Field("weights", NUMBER, ("terms",), TUPLE),
        "inlier_ratio_exponent": Field("inlier_ratio_exponent", NUMBER),
        "min_inlier_ratio": Field("min_inlier_ratio", NUMBER),
        "max_sigma": Field("max_sigma", NUMBER),
        "mirror_inlier_ratio": Field("mirror_inlier_ratio", NUMBER, is_optional=True),
        "intrinsics_variance_factor": Field("intrinsics_variance_factor", NUMBER, is_optional=True),
    },
)
MAP_FROM_LOCAL = Record(
    "map_from_local",
    Similarity,
    {
        "scale": Field("scale", NUMBER),
        "rotation": Field("rotation", NUMBER, (3, 3)),
        "translation": Field("translation", NUMBER, (3,)),
    },
)
ALIGNMENT = Record(
    "alignment",
    AlignmentUncertainty,
    {
        "center": Field("center", FLOAT, (3,)),
        "covariance": Field("covariance", FLOAT, (7, 7)),
        "source": Field("source", TEXT),
        "residual_metres": Field("residual_metres", FLOAT, allows_nan=True),
        "residual_degrees": Field("residual_degrees", FLOAT, allows_nan=True),
        "is_georeference": Field("is_georeference", BOOLEAN),
        "focal_sigma": Field("focal_sigma", FLOAT),
    },
    is_optional=True,
)
# The attributes of `Map` other than its layers.
HEADER = Record(
    "map",
    dict,
    {
        "camera": CAMERA,
        "map_from_local": MAP_FROM_LOCAL,
        "local_poses": Field("frame_poses", FLOAT, ("frames", 4, 4)),
        "frame_ids": Field("frame_ids", INTEGER, ("frames",), is_optional=True),
        "frame_names": Field("frame_names", BYTE, ("name_bytes",), JSON),
        "frame_stamps": Field("frame_stamps", BYTE, ("stamp_bytes",), JSON),
        "frame_capture_indices": Field("frame_capture_indices", INTEGER, ("frames",)),
        "metric": Field("metric", BOOLEAN),
        "info": Field("info", BYTE, ("info_bytes",), JSON),
        "uncertainty_model": UNCERTAINTY_MODEL,
        "datum": Field("datum", NUMBER, (3,), TUPLE, is_optional=True, allows_nan=True),
        "vertical_datum": Field("vertical_datum", TEXT, is_optional=True),
        "alignment": ALIGNMENT,
        "focal_sigma": Field("focal_sigma", NUMBER, is_optional=True),
    },
)
KEYFRAMES = Record(
    "keyframes",
    Keyframes,
    {
        "ids": Field("ids", INTEGER, ("keyframes",)),
        "capture_indices": Field("capture_indices", INTEGER, ("keyframes",)),
        "submap_indices": Field("submap_indices", INTEGER, ("keyframes",)),
        "poses": Field("poses", FLOAT, ("keyframes", 4, 4)),
        "cameras": Field("cameras", NUMBER, ("keyframes", 6)),
        "jpegs": Field("jpegs", BYTE, ("bytes",)),
        "jpeg_offsets": Field("jpeg_offsets", INTEGER, ("offsets",)),
    },
)
KEYFRAME_COVARIANCES = Record(
    "keyframe_covariances", KeyframeCovariances, {"covariances": Field("covariances", FLOAT, ("keyframes", 7, 7))}
)
LANDMARKS = Record(
    "landmarks",
    Landmarks,
    {
        "keyframe_indices": Field("keyframe_indices", INTEGER, ("landmarks",)),
        "pixels": Field("pixels", FLOAT, ("landmarks", 2)),
        "points": Field("points", FLOAT, ("landmarks", 3)),
        "normals": Field("normals", FLOAT, ("landmarks", 3)),
    },
)
OBSERVATIONS = Record(
    "observations",
    Observations,
    {
        "landmark_indices": Field("landmark_indices", INTEGER, ("observations",)),
        "keyframe_indices": Field("keyframe_indices", INTEGER, ("observations",)),
        "pixels": Field("pixels", FLOAT, ("observations", 2)),
    },
)
ALIASES = Record(
    "aliases",
    AliasTransforms,
    {
        "keyframe_indices": Field("keyframe_indices", INTEGER, ("aliases",)),
        "transforms": Field("transforms", FLOAT, ("aliases", 4, 4)),
    },
)
FEATURES = Record(
    "features",
    FeatureDatabase,
    {
        "keyframe_indices": Field("keyframe_indices", INTEGER, ("views",)),
        "offsets": Field("offsets", INTEGER, ("offsets",)),
        "points": Field("points", FLOAT, ("features", 3)),
        "descriptors": Field("descriptors", INTEGER, ("features", "dimension")),
        "projection": Field("projection", FLOAT, (129, "dimension")),
        "centroids": Field("centroids", FLOAT, ("centroids", "dimension")),
        "global_descriptors": Field("global_descriptors", INTEGER, ("views", "global_dimension")),
    },
)
REGRESSOR = Record(
    "regressor",
    RegressorLayer,
    {
        "network": Field("network", BYTE, ("bytes",), BYTES),
        "camera": CAMERA,
        "is_direct": Field("is_direct", BOOLEAN),
        "uncertainty_model": UNCERTAINTY_MODEL,
    },
)
GALLERY = Record(
    "gallery",
    Gallery,
    {
        "camera": CAMERA,
        "poses": Field("poses", FLOAT, ("views", 4, 4)),
        "vocabulary": Field("vocabulary", INTEGER, ("words", 128)),
        "word_histograms": Field("word_histograms", INTEGER, ("words", "views")),
        "color_histograms": Field("color_histograms", INTEGER, (512, "views")),
        "uncertainty_model": UNCERTAINTY_MODEL,
    },
)
COLOR_BIN_COUNT = math.prod(COLOR_HISTOGRAM_SHAPE)
COLOR_SAMPLES = Record(
    "color_samples", ColorSamples, {"histograms": Field("histograms", BYTE, ("samples", COLOR_BIN_COUNT))}
)
SUBMAP_TABLE = Record(
    "submap_table",
    SubmapTable,
    {
        "frame_submap_indices": Field("frame_submap_indices", INTEGER, ("frames",)),
        "keyframe_offsets": Field("keyframe_offsets", INTEGER, ("offsets",)),
        "depths": Field("depths", FLOAT, ("submaps",)),
        "volume_points": Field("volume_points", FLOAT, ("points", 3)),
        "volume_submap_indices": Field("volume_submap_indices", INTEGER, ("points",)),
    },
)
SUBMAP_CLASSIFIER = Record(
    "submap_classifier", SubmapClassifier, {"weights": Field("weights", FLOAT, (COLOR_BIN_COUNT, "submaps"))}
)
INVERTED_FILE = Record(
    "inverted_file",
    InvertedFile,
    {
        "projection": Field("projection", FLOAT, (129, "dimension")),
        "vocabulary": Field("vocabulary", FLOAT, ("words", "dimension")),
        "word_offsets": Field("word_offsets", INTEGER, ("word_offsets",)),
        "signatures": Field("signatures", BYTE, ("features",)),
        "view_indices": Field("view_indices", INTEGER, ("features",)),
        "view_offsets": Field("view_offsets", INTEGER, ("view_offsets",)),
    },
)
SUBMAP_ALIASES = Record(
    "submap_aliases", SubmapAliases, ALIASES.fields | {"submap_indices": Field("submap_indices", INTEGER, ("aliases",))}
)
TERRAIN = Record(
    "terrain",
    Terrain,
    {
        "heights": Field("heights", FLOAT, ("rows", "columns"), allows_nan=True),
        "cell_size": Field("cell_size", NUMBER),
        "water_mask": Field("water_mask", BOOLEAN, ("rows", "columns")),
        "height_offset_sigma": Field("height_offset_sigma", NUMBER),
    },
)
HORIZONS = Record(
    "horizons",
    HorizonGrid,
    {
        "positions": Field("positions", FLOAT, ("viewpoints", 2)),
        "spacing": Field("spacing", NUMBER),
        "elevations": Field("elevations", INTEGER, ("viewpoints", "azimuths")),
    },
)
LAYERS = {
    record.key: record
    for record in (
        *(
            KEYFRAMES,
            KEYFRAME_COVARIANCES,
            LANDMARKS,
            OBSERVATIONS,
            ALIASES,
            FEATURES,
            REGRESSOR,
            GALLERY,
            COLOR_SAMPLES,
        ),
        *(SUBMAP_TABLE, SUBMAP_CLASSIFIER, INVERTED_FILE, SUBMAP_ALIASES),
        *(TERRAIN, HORIZONS),
    )
}
