"""Direct pose regression, as in PoseNet, with a covariance from Monte Carlo dropout."""

import numpy as np
from scipy.spatial.transform import Rotation

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.uncertainty import PoseEstimate, average_poses
from reloc_core.hypotheses.network import create_inference_session, make_dropout_masks, normalize_image, warp_to_camera
from reloc_core.imaging.pyramid import Pyramid

DROPOUT_RATE = 0.05
DROPOUT_SAMPLE_COUNT = 40


class DirectRegressor:
    def __init__(self, network: bytes, camera: Camera, depth: float) -> None:
        self.camera, self._depth, self._network = camera, depth, create_inference_session(network)
        (_, _, height, width), (_, feature_count) = (
            network_input.shape for network_input in self._network.get_inputs()
        )
        self._input_size = width, height
        # The masks are fixed, so that results are deterministic. Dropout directly precedes a linear layer, so the
        # first row, which drops nothing, gives the mean of all possible samples.
        masks = make_dropout_masks(
            np.random.RandomState(0).random_sample((DROPOUT_SAMPLE_COUNT, feature_count)), DROPOUT_RATE
        )
        self._masks = np.vstack([np.ones_like(masks[:1]), masks])

    def __call__(self, pyramid: Pyramid, sample_count: int = DROPOUT_SAMPLE_COUNT) -> PoseEstimate:
        image = normalize_image(warp_to_camera(self.camera, pyramid)[0], self._input_size).transpose(2, 0, 1)[None]
        positions, quaternions = self._network.run(None, {"image": image, "masks": self._masks[: sample_count + 1]})
        poses = positions.astype(float), Rotation.from_quat(quaternions)
        return average_poses(*poses, np.arange(sample_count + 1) == 0, self._depth)
