"""The relocalizer's parameters."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.exceptions import ParameterException
from rclpy.node import Node

from reloc_core.errors import RelocError
from reloc_core.image_mask import ImageMask
from reloc_node.relocalizer.floors.floor import Floor, load_floors

AUTO_PARAMETERS = ("rectified", "reliable")  # true, false or auto
LIST_PARAMETERS = {"map": "a map file", "map_frame": "a frame", "mask": "an image file"}  # one string, or a list
NUMBER_RANGES = {"max_rate": (0.01, 1000.0), "max_refused_megabytes": (0.01, 1e9)}  # integers are valid too
DYNAMIC_PARAMETERS = (*AUTO_PARAMETERS, *LIST_PARAMETERS, *NUMBER_RANGES)  # with more than one type
MIN_BROADCAST_RATE = 0.25  # in Hz; at a lower max_rate, no pose would be confirmed
TIMEOUT_SECONDS = 3.0  # for images and poses, beyond the period of max_rate
MAX_DATUM_SIGMA_METERS = 1e7


def make_parameter_field(default: Any, description: str) -> Any:
    return field(default=default, metadata={"description": description})


@dataclass(frozen=True)
class Settings:
    map: str | tuple[str, ...] = make_parameter_field(
        "", "The map file, or a list with one for each floor. Setting it while the node runs swaps the maps."
    )
    method: str = make_parameter_field("cascade", "The localization method, as in `reloc locate --method`.")
    map_frame: str | tuple[str, ...] = make_parameter_field(
        "map", "The frame that poses are given in, or a list with one for each map."
    )
    base_frame: str = make_parameter_field("", "The frame whose pose is reported. Empty: the camera's optical frame.")
    odom_frame: str = make_parameter_field(
        "odom", "The odometry's frame, against which the cameras' mounts are checked."
    )
    check_mount: bool = make_parameter_field(True, "Withhold a pose that contradicts the camera's mount in TF.")
    cameras: tuple[str, ...] = make_parameter_field(("image",), "Image topics, each with a camera_info beside it.")
    mask: str | tuple[str, ...] = make_parameter_field(
        "", "An image file that is white where the images may be used, or a list with one for each camera. Empty: none."
    )
    rectified: bool | str = make_parameter_field(
        "auto", "Use CameraInfo's P and R. auto: for a topic named image_rect*."
    )
    reliable: bool | str = make_parameter_field(
        "auto", "Subscribe to images with reliable QoS. auto: if all publishers have it."
    )
    track: bool = make_parameter_field(True, "Carry each camera's pose, lens correction and occluders over.")
    use_prior: bool = make_parameter_field(
        True, "Use odometry/global, or the node's own map→odom, as a prior. In a terrain map, use gps/fix."
    )
    max_rate: float = make_parameter_field(0.0, "Images a second that are located for each camera. 0: no limit.")
    publish_map_to_odom: bool = make_parameter_field(False, "Broadcast map→odom. No other node may then do so.")
    two_d_mode: bool = make_parameter_field(True, "Give map→odom only x, y and yaw.")
    refused_directory: str = make_parameter_field("", "Where refused frames are saved. Empty: they are not saved.")
    max_refused_megabytes: float = make_parameter_field(100.0, "Beyond this size, the oldest frames are deleted.")
    max_repeats: int = make_parameter_field(10, "Refuse an image after this many repeats in a row. 0: no limit.")
    datum_sigma: float = make_parameter_field(
        5.0, "For reloc/fix: the minimum sigma of the map's position on the Earth, in metres."
    )
    autostart: bool = make_parameter_field(True, "Configure and activate without a lifecycle manager.")

    def __post_init__(self) -> None:
        for setting in fields(self):
            validate_parameter(setting.name, getattr(self, setting.name))
        if len(self.cameras) > 1 and not self.base_frame:
            raise RelocError("the poses of several cameras would mix on one topic; set base_frame")
        if not isinstance(self.mask, str) and len(self.mask) != len(self.cameras):
            raise RelocError(
                f"mask lists {len(self.mask)} files, and cameras {len(self.cameras)} topics; "
                'list one for each camera, or "" for none'
            )
        if self.publish_map_to_odom:
            self._check_broadcast()

    @property
    def timeout_seconds(self) -> float:
        return TIMEOUT_SECONDS + (1 / self.max_rate if self.max_rate else 0)

    def load_floors(self) -> list[Floor]:
        floors = load_floors(to_tuple(self.map), to_tuple(self.map_frame), self.method, bool(self.base_frame))
        if self.publish_map_to_odom and floors[0].is_terrain:
            raise RelocError(
                f"{floors[0].path}: a position in a terrain map is tens of metres off, which map→odom cannot state; "
                "set publish_map_to_odom to false, as relocalize.launch.py does"
            )
        return floors

    def load_masks(self) -> list[ImageMask | None]:
        """The mask of each of `cameras`."""
        paths = [self.mask] * len(self.cameras) if isinstance(self.mask, str) else self.mask
        return [ImageMask(Path(path).expanduser()) if path else None for path in paths]

    @classmethod
    def declare_parameters(cls, node: Node) -> None:
        for setting in fields(cls):
            descriptor = ParameterDescriptor(**setting.metadata, dynamic_typing=setting.name in DYNAMIC_PARAMETERS)
            try:
                node.declare_parameter(setting.name, setting.default, descriptor)
            except ParameterException as error:
                raise RelocError(f"{error.args[0]}; write it like {setting.default!r}") from error

    @classmethod
    def from_node(cls, node: Node) -> Settings:
        values = {setting.name: convert_to_setting(node.get_parameter(setting.name).value) for setting in fields(cls)}
        return cls(**values)

    def _check_broadcast(self) -> None:
        frames = [*set(to_tuple(self.map_frame)), self.odom_frame, self.base_frame]
        if not all(frames) or len(set(frames)) < len(frames):
            raise RelocError("publish_map_to_odom needs a distinct map_frame, odom_frame and base_frame; set them")
        if 0 < self.max_rate < MIN_BROADCAST_RATE:
            raise RelocError(f"publish_map_to_odom needs a max_rate of 0, or of at least {MIN_BROADCAST_RATE}")


def to_tuple(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


def convert_to_setting(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def validate_parameter(name: str, value: Any) -> None:
    """Raise RelocError for a value that is invalid regardless of the other parameters. rclpy checks static types."""
    if name in AUTO_PARAMETERS and value not in (True, False, "auto"):
        raise RelocError(f"{name} is {value!r}; set it to true, false or auto")
    if name in LIST_PARAMETERS and not (
        isinstance(value, str) or (isinstance(value, list | tuple) and {type(item) for item in value} == {str})
    ):
        raise RelocError(f"the parameter {name!r} is {value!r}; set it to {LIST_PARAMETERS[name]}, or to a list")
    if name == "map_frame" and not all(to_tuple(value)):
        raise RelocError("map_frame is empty, and consumers drop a pose with no frame; name it")
    if name == "cameras" and not value:
        raise RelocError("cameras is empty; list each image topic once")
    if name in NUMBER_RANGES:
        (minimum, maximum), may_be_zero = NUMBER_RANGES[name], name == "max_rate"
        if not (type(value) in (int, float) and (minimum <= value <= maximum or (may_be_zero and value == 0))):
            raise RelocError(f"{name} is {value!r}; set it between {minimum:g} and {maximum:g}")
    if name == "max_repeats" and value < 0:
        raise RelocError(f"max_repeats is {value}; set it to 0 or more")
    if name == "datum_sigma" and not 0 <= value <= MAX_DATUM_SIGMA_METERS:
        raise RelocError(f"datum_sigma is {value}; set it between 0 and {MAX_DATUM_SIGMA_METERS:g} metres")
