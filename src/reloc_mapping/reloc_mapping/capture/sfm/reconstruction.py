"""Structure from motion: poses for photos that have none. COLMAP solves it, from reloc's own features and matches."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pycolmap
from tqdm import tqdm

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.imaging.features import SiftFeatures
from reloc_core.map.alignment_uncertainty import SFM_FOCAL_SIGMA
from reloc_core.poses import Array, Similarity, invert_pose, transform_points
from reloc_core.runtime.threads import count_available_cores
from reloc_mapping.capture import Capture
from reloc_mapping.capture.companions import has_metric_depth
from reloc_mapping.capture.file_discovery import format_name_list
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.parsing.colmap_cameras import CAMERA_MODELS, convert_colmap_camera
from reloc_mapping.capture.sfm.matching import MIN_MATCH_COUNT, match_frames
from reloc_mapping.capture.sfm.pairs import sample_depth
from reloc_mapping.fitting.similarity import fit_similarity_robustly

MAX_IMAGE_SIDE_PIXELS = 1280
TOTAL_FEATURE_COUNT = 100_000  # a small set of photos has wide baselines, and needs more features per photo
MIN_PARALLEL_COSINE = np.cos(np.radians(8))
UNKNOWN_SCALE_NOTE = "the map's scale is unknown, because images alone do not determine it; set it with reloc align"


@dataclass(frozen=True)
class UnposedFrame:
    """A frame with an unknown pose. Frames with the same `lens_id` share intrinsics, which are also estimated."""

    frame: Frame
    lens_id: Hashable | None = None  # None if the frame's camera is a calibration
    has_exif_focal: bool = False  # otherwise the focal length is a default
    position: Array | None = None  # by GPS, in metres


def make_default_camera(width: int, height: int, focal: float | None = None) -> Camera:
    focal = focal or 0.85 * max(width, height)  # a phone's main camera
    return Camera(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)


def extract_features(frames: list[Frame]) -> list[SiftFeatures]:
    progress = tqdm(frames, "finding features", leave=False, disable=None)
    feature_count = min(max(TOTAL_FEATURE_COUNT // len(frames), 1500), 5000)
    return [
        SiftFeatures.from_image(frame.read_image(), MAX_IMAGE_SIDE_PIXELS, feature_count, normalize_exposure=False)
        for frame in progress
    ]


def reconstruct_capture(source: Path, photos: list[UnposedFrame], output_directory: Path, seed: int) -> Capture:
    """Run SfM and return the largest connected model. It is metric if the frames have depth."""
    if len(photos) < 3:
        raise RelocError(f"{source}: has {len(photos)} distinct views; capture at least 3, moving between them")
    pycolmap.logging.minloglevel = pycolmap.logging.FATAL
    features, database_path = extract_features([photo.frame for photo in photos]), output_directory / "sfm.db"
    _write_database(database_path, photos, features, seed)
    is_uncalibrated = photos[0].lens_id is not None
    models = _run_global_mapping(database_path, seed, refine_focal=is_uncalibrated, refine_distortion=is_uncalibrated)
    keep_focal = bool(models) and all(photo.has_exif_focal for photo in photos) and _has_parallel_views(models[0])
    if is_uncalibrated and keep_focal:
        # With parallel views, as in a drone survey, focal length and distance are ambiguous: keep the EXIF value.
        models = _run_global_mapping(database_path, seed, refine_focal=False, refine_distortion=True)
    database_path.unlink()
    if not models or models[0].num_reg_images() < 3:
        raise RelocError(
            f"{source}: no poses could be found: the images overlap too little, show too little texture, or the camera "
            "only rotated; capture again, moving sideways in small steps"
        )
    model = models[0]
    _adjust_with_gps_priors(
        model, photos, seed, refine_focal=is_uncalibrated and not keep_focal, refine_distortion=is_uncalibrated
    )
    posed_frames = {
        image_id: _make_posed_frame(photos[image_id - 1], model.image(image_id))
        for image_id in sorted(model.reg_image_ids())
    }
    scale = _estimate_scale_from_depth(model, posed_frames)
    frames = [
        replace(frame, map_from_camera=Similarity(scale or 1).transform_pose(frame.map_from_camera))
        for frame in posed_frames.values()
    ]
    notes = _describe_unregistered_frames(photos, features, models)
    metric = scale is not None and has_metric_depth(frames)
    notes = notes if metric else (*notes, UNKNOWN_SCALE_NOTE)
    return Capture(source, frames, metric, notes=notes, focal_sigma=SFM_FOCAL_SIGMA * is_uncalibrated)


def _write_database(path: Path, photos: list[UnposedFrame], features: list[SiftFeatures], seed: int) -> None:
    with pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
        camera_ids: dict[Hashable, int] = {}
        for index, (photo, frame_features) in enumerate(zip(photos, features)):
            camera_key = photo.lens_id, photo.frame.camera
            if camera_key not in camera_ids:
                camera_ids[camera_key] = database.write_camera(_make_colmap_camera(photo))
                rig = pycolmap.Rig(rig_id=camera_ids[camera_key])
                rig.add_ref_sensor(pycolmap.sensor_t(pycolmap.SensorType.CAMERA, camera_ids[camera_key]))
                database.write_rig(rig, use_rig_id=True)
            image = pycolmap.Image(name=f"{index:06}", camera_id=camera_ids[camera_key], image_id=index + 1)
            database.write_image(image, use_image_id=True)
            frame = pycolmap.Frame(frame_id=index + 1, rig_id=camera_ids[camera_key])
            frame.add_data_id(image.data_id)
            database.write_frame(frame, use_frame_id=True)
            camera, pixels = photo.frame.camera, frame_features.pixels
            if not _has_colmap_model(camera):
                pixels = camera.to_pinhole().project_points(camera.unproject_pixels(pixels))
            database.write_keypoints(index + 1, (pixels + 0.5).astype(np.float32))
        for first_index, second_index, matches in match_frames(features):
            database.write_matches(first_index + 1, second_index + 1, matches.astype(np.uint32))
    geometry_options = pycolmap.TwoViewGeometryOptions(detect_watermark=False)
    geometry_options.ransac.max_error, geometry_options.ransac.random_seed = 3 * features[0].pixel_size, seed
    verifier_options = pycolmap.GeometricVerifierOptions(num_threads=count_available_cores())
    pycolmap.geometric_verification(path, verifier_options, two_view_geometry_options=geometry_options)
    if any(photo.lens_id is not None and not photo.has_exif_focal for photo in photos):
        # Rotation averaging needs relative poses, and those need approximate focal lengths.
        pycolmap.calibrate_view_graph(path, pycolmap.ViewGraphCalibrationOptions(random_seed=seed))


def _has_colmap_model(camera: Camera) -> bool:
    """If not, COLMAP gets undistorted keypoints."""
    return not (camera.skew or any(camera.distortion[8:]))


def _make_colmap_camera(photo: UnposedFrame) -> pycolmap.Camera:
    camera = photo.frame.camera if _has_colmap_model(photo.frame.camera) else photo.frame.camera.to_pinhole()
    calibrated_model = (
        "OPENCV_FISHEYE" if camera.model == "equidistant" else "PINHOLE" if camera.is_pinhole else "FULL_OPENCV"
    )
    model = calibrated_model if photo.lens_id is None else "RADIAL"
    focal_count, parameter_count, _ = CAMERA_MODELS[model]
    parameters = [*(camera.fx, camera.fy)[:focal_count], camera.cx + 0.5, camera.cy + 0.5, *camera.distortion, *[0] * 8]
    return pycolmap.Camera(
        model=model,
        width=camera.width,
        height=camera.height,
        params=parameters[:parameter_count],
        has_prior_focal_length=photo.lens_id is None or photo.has_exif_focal,
    )


def _run_global_mapping(
    database_path: Path, seed: int, refine_focal: bool, refine_distortion: bool
) -> list[pycolmap.Reconstruction]:
    """The models, largest first. Single-threaded, because parallel summation is not deterministic."""
    options = pycolmap.GlobalPipelineOptions(num_threads=1, random_seed=seed)
    # These take half the time of the defaults, at the same accuracy.
    options.mapper.track_required_tracks_per_view = 100
    options.mapper.ba_num_iterations = 1
    options.mapper.ba_skip_fixed_rotation_stage = True
    adjustment_options = options.mapper.bundle_adjustment
    adjustment_options.ceres.auto_select_solver_type = True
    adjustment_options.ceres.solver_options.function_tolerance = 1e-4
    adjustment_options.refine_focal_length = refine_focal
    adjustment_options.refine_extra_params = refine_distortion
    adjustment_options.ceres.use_gpu = options.mapper.global_positioning.use_gpu = False
    models = pycolmap.global_mapping(database_path, database_path.parent, database_path.parent / "sparse", options)
    for model in models.values():
        _deregister_unconstrained_frames(model)
    return sorted(models.values(), key=lambda model: -model.num_reg_images())


def _deregister_unconstrained_frames(model: pycolmap.Reconstruction) -> None:
    """The global mapper gives a pose even to an image that matches only one other, at an arbitrary position."""
    for image in [model.image(image_id) for image_id in sorted(model.reg_image_ids())]:
        if image.num_points3D < MIN_MATCH_COUNT:
            model.deregister_frame(image.frame_id)


def _has_parallel_views(model: pycolmap.Reconstruction) -> bool:
    axes = np.array([model.image(image_id).viewing_direction() for image_id in model.reg_image_ids()])
    return bool(np.linalg.norm(axes.mean(0)) > MIN_PARALLEL_COSINE)


def _adjust_with_gps_priors(
    model: pycolmap.Reconstruction, photos: list[UnposedFrame], seed: int, refine_focal: bool, refine_distortion: bool
) -> None:
    """Bundle-adjust with GPS priors: a lens distortion error curves flat ground (doming), which only GPS reveals."""
    gps_positions = {
        image_id: position
        for image_id in model.reg_image_ids()
        if (position := photos[image_id - 1].position) is not None
    }
    if len(gps_positions) < 6:
        return
    centers, targets = (
        np.array([model.image(image_id).projection_center() for image_id in gps_positions]),
        np.array([*gps_positions.values()]),
    )
    similarity, inlier_mask = fit_similarity_robustly(centers, targets)
    median_residual = float(np.median(np.linalg.norm(similarity.transform_points(centers) - targets, axis=1)))
    if not median_residual < 0.2 * np.linalg.norm(targets[inlier_mask].std(0)):
        return
    priors = [
        pycolmap.PosePrior(
            corr_data_id=model.image(image_id).data_id,
            position=position,
            position_covariance=max(median_residual / 2, 0.02) ** 2 * np.eye(3),
            coordinate_system=pycolmap.PosePriorCoordinateSystem.CARTESIAN,
        )
        for image_id, position in gps_positions.items()
    ]
    config = pycolmap.BundleAdjustmentConfig()
    for image_id in model.reg_image_ids():
        config.add_image(image_id)
    options = pycolmap.BundleAdjustmentOptions(
        refine_focal_length=refine_focal,
        refine_extra_params=refine_distortion,
        print_summary=False,
    )
    options.ceres.solver_options.num_threads = 1
    prior_options = pycolmap.PosePriorBundleAdjustmentOptions()
    prior_options.alignment_ransac.random_seed = seed
    prior_options.ceres.prior_position_loss_function_type = pycolmap.LossFunctionType.CAUCHY
    pycolmap.create_pose_prior_bundle_adjuster(options, prior_options, config, priors, model).solve()


def _make_posed_frame(photo: UnposedFrame, image: pycolmap.Image) -> Frame:
    colmap_camera = image.camera
    camera = convert_colmap_camera(
        colmap_camera.model.name, colmap_camera.width, colmap_camera.height, colmap_camera.params
    )
    pose = invert_pose(np.vstack([image.cam_from_world().matrix(), (0, 0, 0, 1)]))
    return replace(photo.frame, map_from_camera=pose, camera=photo.frame.camera if photo.lens_id is None else camera)


def _estimate_scale_from_depth(model: pycolmap.Reconstruction, frames: dict[int, Frame]) -> float | None:
    ratios: list[Array] = [np.zeros(0)]
    for image_id, frame in frames.items():
        if frame.depth_path and (observations := model.image(image_id).get_observation_points2D()):
            points = np.array([model.point3D(point.point3D_id).xyz for point in observations])
            points = transform_points(invert_pose(frame.map_from_camera), points)
            points = points[frame.camera.is_in_frustum(points)]
            ratios.append(sample_depth(frame, frame.camera.project_points(points)) / points[:, 2])
    all_ratios = np.concatenate(ratios)
    return float(np.median(all_ratios[all_ratios > 0])) if np.count_nonzero(all_ratios > 0) >= 100 else None


def _describe_unregistered_frames(
    photos: list[UnposedFrame], features: list[SiftFeatures], models: list[pycolmap.Reconstruction]
) -> tuple[str, ...]:
    registered_ids, disconnected_ids = (
        set(models[0].reg_image_ids()),
        {image_id for model in models[1:] for image_id in model.reg_image_ids()},
    )
    names_by_reason: dict[str, list[str]] = {}
    for image_id, (photo, frame_features) in enumerate(zip(photos, features), 1):
        if image_id not in registered_ids:
            reason = (
                "form a separate model; capture views that link it to the rest" if image_id in disconnected_ids
                else "are blank or blurred" if len(frame_features.pixels) < 5 * MIN_MATCH_COUNT
                else "overlap too little with the rest; capture views in between"
            )  # fmt: skip
            names_by_reason.setdefault(reason, []).append(photo.frame.name)
    return tuple(
        f"skipped {len(names)} of {len(photos)} frames ({format_name_list(names, 12)}) that {reason}"
        for reason, names in names_by_reason.items()
    )
