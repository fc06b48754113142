"""The sets of views that a study trains on. A name is its parts, joined by +."""

TEST_POSE_PARTS = {"coincide", "diverge"}
SET_NAMES = (
    "captured",
    "rendered",
    "translated",
    "captured+rendered",
    "captured+translated",
    "rendered+translated",
    "captured+rendered+translated",
    "coincide",
    "captured+coincide",
    "diverge",
    "captured+diverge",
)


def split_set_name(set_name: str) -> list[str]:
    return set_name.split("+")


def uses_test_poses(set_name: str) -> bool:
    return bool(TEST_POSE_PARTS.intersection(split_set_name(set_name)))


def needs_rendered_views(set_name: str) -> bool:
    return bool({"rendered", "translated"}.intersection(split_set_name(set_name)))
