"""Writers of the scanning apps' exports. They follow the makers' documents, and share no code with the readers."""

import json
import shutil
import struct
from dataclasses import dataclass
from fractions import Fraction

import av
import cv2
import lzfse
import numpy as np
from scipy.spatial.transform import Rotation

ARKIT_FROM_ATRIUM = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])  # y is up
DEPTH_STRIDE = 5
LOW_CONFIDENCE_ROW_COUNT, MEDIUM_CONFIDENCE_ROW_COUNT = 4, 8  # at the top of the upright depth image


@dataclass
class PhoneFrame:
    stamp: float
    image: np.ndarray
    depth: np.ndarray  # meters
    confidence: np.ndarray  # 0, 1 or 2
    intrinsics: list  # fx, fy, cx, cy
    pose: np.ndarray  # ARKit's: the camera's y is up, and it looks along -z


def make_phone_frames(views, quarter_turn_count=0):
    """Each quarter turn rotates the stored pixels counter-clockwise, as a phone that is held in portrait does."""
    frames = []
    for index, view in enumerate(views):
        camera, image, pose = view.camera, view.image, ARKIT_FROM_ATRIUM @ view.map_from_camera * (1, -1, -1, 1)
        depth = view.depth[DEPTH_STRIDE // 2 :: DEPTH_STRIDE, DEPTH_STRIDE // 2 :: DEPTH_STRIDE]
        confidence = np.full(depth.shape, 2, np.uint8)
        confidence[:MEDIUM_CONFIDENCE_ROW_COUNT], confidence[:LOW_CONFIDENCE_ROW_COUNT] = 1, 0
        fx, fy, cx, cy = camera.fx, camera.fy, camera.cx, camera.cy
        for _ in range(quarter_turn_count):
            fx, fy, cx, cy = fy, fx, cy, image.shape[1] - 1 - cx
            image, depth, confidence = (np.rot90(pixels).copy() for pixels in (image, depth, confidence))
            pose = pose[:, [1, 0, 2, 3]] * (-1, 1, 1, 1)
        frames.append(PhoneFrame(5000 + index / 4, image, depth, confidence, [fx, fy, cx, cy], pose))
    return frames


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, content)[1].tobytes() if isinstance(content, np.ndarray) else content)


def write_png_depth(directory, stem, frame, confidence_values):
    write_file(directory / f"depth/{stem}.png", np.rint(frame.depth * 1000).astype(np.uint16))
    write_file(directory / f"confidence/{stem}.png", np.array(confidence_values, np.uint8)[frame.confidence])


def write_zip(directory, path):
    return shutil.move(shutil.make_archive(path.with_suffix(""), "zip", directory), path)


def write_polycam(directory, frames, prefix="corrected_"):
    keyframes = directory / "keyframes"
    for frame in frames:
        stem, (height, width) = round(frame.stamp * 1e6), frame.image.shape[:2]
        fields = dict(zip(("fx", "fy", "cx", "cy"), frame.intrinsics), width=width, height=height, blur_score=200)
        fields |= {f"t_{row}{column}": value for (row, column), value in np.ndenumerate(frame.pose[:3])}
        write_file(keyframes / f"{prefix}cameras/{stem}.json", json.dumps(fields).encode())
        write_file(keyframes / f"{prefix}images/{stem}.jpg", frame.image)
        write_png_depth(keyframes, stem, frame, (0, 54, 255))
    write_file(directory / "thumbnail.jpg", frames[0].image)
    return directory


def encode_record3d_metadata(frames):
    (fx, fy, cx, cy), (height, width) = frames[0].intrinsics, frames[0].image.shape[:2]
    metadata = {
        "w": width,
        "h": height,
        "fps": 60,
        "K": [fx, 0, 0, 0, fy, 0, cx, cy, 1],
        "perFrameIntrinsicCoeffs": [frame.intrinsics for frame in frames],
        "frameTimestamps": [frame.stamp for frame in frames],
        "poses": [[*Rotation.from_matrix(frame.pose[:3, :3]).as_quat(), *frame.pose[:3, 3]] for frame in frames],
    }
    return json.dumps(metadata).encode()


def write_unzipped_r3d(directory, frames):
    write_file(directory / "metadata", encode_record3d_metadata(frames))
    for index, frame in enumerate(frames):
        write_file(directory / f"rgbd/{index}.jpg", frame.image)
        depth = np.where(frame.depth > 0, frame.depth, np.nan).astype("<f4")
        write_file(directory / f"rgbd/{index}.depth", lzfse.compress(depth.tobytes()))
        write_file(directory / f"rgbd/{index}.conf", lzfse.compress(frame.confidence.tobytes()))
    return directory


def write_r3d(directory, frames):
    return write_zip(write_unzipped_r3d(directory, frames), directory.with_suffix(".r3d"))


def encode_exr(depth, dtype):
    """Uncompressed scanlines of the single channel R."""
    height, width = depth.shape
    window = struct.pack("<4i", 0, 0, width - 1, height - 1)
    attributes = [
        (b"channels", b"chlist", b"R\0" + struct.pack("<4i", np.dtype(dtype).itemsize // 2, 0, 1, 1) + b"\0"),
        (b"compression", b"compression", b"\0"),
        (b"dataWindow", b"box2i", window),
        (b"displayWindow", b"box2i", window),
        (b"lineOrder", b"lineOrder", b"\0"),
    ]
    header = b"v/1\x01\x02\0\0\0"
    header += b"".join(
        b"%s\0%s\0" % (name, kind) + struct.pack("<i", len(data)) + data for name, kind, data in attributes
    )
    rows = [struct.pack("<2i", y, row.nbytes) + row.tobytes() for y, row in enumerate(depth.astype(dtype))]
    offsets = len(header) + 1 + 8 * height + len(rows[0]) * np.arange(height, dtype="<i8")
    return header + b"\0" + offsets.tobytes() + b"".join(rows)


def write_exr_sequence(directory, frames):
    """It has no confidence, so its low-confidence depth is written as unknown."""
    write_file(directory / "EXR_RGBD/metadata.json", encode_record3d_metadata(frames))
    for index, frame in enumerate(frames):
        write_file(directory / f"EXR_RGBD/rgb/{index}.jpg", frame.image)
        depth = frame.depth * (frame.confidence > 0)
        write_file(directory / f"EXR_RGBD/depth/{index}.exr", encode_exr(depth, ("<f2", "<f4")[index % 2]))
    return directory


def write_stray_video(path, images):
    """As the app does, start at -1/60 s, so that the edit list hides the first frame."""
    with av.open(path, "w") as container:
        height, width = images[0].shape[:2]
        options = {"crf": "12", "preset": "ultrafast"}
        stream = container.add_stream("libx264", rate=60, width=width, height=height, options=options)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, format="bgr24")
            frame.pts, frame.time_base = index - 1, Fraction(1, 60)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def write_stray(directory, frames, has_intrinsics_columns=True):
    lines = ["timestamp, frame, x, y, z, qx, qy, qz, qw"]
    lines[0] += ", fx, fy, cx, cy, distortion_center_x, distortion_center_y" * has_intrinsics_columns
    for index, frame in enumerate(frames):
        rotation = Rotation.from_matrix(frame.pose[:3, :3]) * Rotation.from_quat([1, 0, 0, 0])
        cells = [frame.stamp, f"{index:06d}", *frame.pose[:3, 3], *rotation.as_quat()]
        lines.append(", ".join(map(str, cells + [*frame.intrinsics, "", ""] * has_intrinsics_columns)))
        write_png_depth(directory, f"{index:06d}", frame, (0, 1, 2))
    fx, fy, cx, cy = frames[-1].intrinsics
    (directory / "odometry.csv").write_text("\n".join(lines) + "\n")
    (directory / "camera_matrix.csv").write_text(f"{fx}, 0.0, {cx}\n0.0, {fy}, {cy}\n0.0, 0.0, 1.0")
    write_stray_video(directory / "rgb.mp4", [frame.image for frame in frames])
    return directory
